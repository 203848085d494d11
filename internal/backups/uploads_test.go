package backups

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/state"
)

var epoch = time.Date(2030, 1, 10, 12, 30, 0, 0, time.UTC)

func equal[T any](t *testing.T, name string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
	}
}

// upload reads DAY-HH:MM, followed by "!" if it was taken before a change, or by "?" if it is another cluster's.
func upload(t *testing.T, text string) Upload {
	t.Helper()
	taken, err := time.Parse("2006-01-02-15:04", "2030-01-"+strings.TrimRight(text, "!?"))
	equal(t, text, err, nil)
	u := Upload{Cluster: "own", Taken: taken, Occasion: Regular, Node: text}
	if strings.HasSuffix(text, "!") {
		u.Occasion = BeforeChange
	} else if strings.HasSuffix(text, "?") {
		u.Cluster = "other"
	}
	return u
}

func TestBucketRetention(t *testing.T) {
	// The snapshot that has just been taken is 20-12:00.
	for name, c := range map[string]struct {
		hours, days, changes int
		bucket, want         string
	}{
		"within the hours":          {3, 0, 0, "20-10:00 20-11:00", ""},
		"past the hours":            {2, 0, 0, "20-09:00 20-10:00 20-11:00", "20-10:00 20-09:00"},
		"many in one hour":          {2, 0, 0, "20-11:01 20-11:02 20-11:03", ""},
		"an outage costs none":      {3, 0, 0, "01-05:00 02-05:00", ""},
		"the first of each day":     {1, 2, 0, "19-00:00 19-09:00 20-01:00 20-02:00", "20-02:00 19-09:00"},
		"past the days":             {1, 2, 0, "17-03:00 18-03:00 19-03:00", "18-03:00 17-03:00"},
		"days without any":          {1, 3, 0, "01-03:00 09-03:00", ""},
		"before changes":            {1, 0, 2, "01-03:00! 02-03:00! 03-03:00! 04-03:00", "04-03:00 01-03:00!"},
		"other clusters' all stay":  {1, 0, 0, "01-03:00? 02-03:00? 20-11:00?", ""},
		"other clusters' count not": {2, 0, 0, "20-09:00 20-10:00? 20-11:00?", ""},
		"a clock that ran ahead":    {2, 0, 0, "20-11:00 25-01:00 26-01:00 27-01:00", ""},
	} {
		newest := upload(t, "20-12:00")
		var bucket []Upload
		for text := range strings.FieldsSeq(c.bucket) {
			bucket = append(bucket, upload(t, text))
		}
		var got []string
		for _, u := range Expired(append(bucket, newest), newest,
			state.Backups{Hours: c.hours, Days: c.days, Kept: c.changes}) {
			got = append(got, u.Node)
		}
		equal(t, name, strings.Join(got, " "), c.want)
	}
}

func TestUploadNames(t *testing.T) {
	const name = "c1/20300110T123000Z_before-change_m1_0123456789ab_ba9876543210.db"
	older := Upload{"c1", epoch, BeforeChange, "m1", strings.Fields("0123456789ab ba9876543210")}
	newer := Upload{"c2", epoch.Add(time.Hour), Regular, "m2", strings.Fields("0123456789ab")}
	equal(t, "Name", older.Name(), name)
	equal(t, "ParseUploads ignores other files", ParseUploads([]string{
		name, "notes.txt", name + ".bak", "old/" + name, strings.Replace(name, "0110", "1340", 1), newer.Name(),
	}), []Upload{newer, older})
	equal(t, "Requests", older.Requests(), strings.Fields("ba9876543210"))
	equal(t, "Requests without marks", Upload{}.Requests(), nil)

	remarked := older
	remarked.Marks = strings.Fields("ffffffffffff")
	equal(t, "Is ignores the marks", older.Is(remarked), true)
	equal(t, "Is", older.Is(newer), false)
}

func TestMarked(t *testing.T) {
	uploads := []Upload{{Node: "m1"}, {Node: "m2", Marks: []string{RestoreMark("/a.db")}}}
	for variable, want := range map[string]string{"ETCD_RESTORE": "m2", "ETCD_START_AFRESH": ""} {
		u, found := Marked(slices.Clone(uploads), variable, "/b.db", "/a.db")
		equal(t, variable, []any{u.Node, found}, []any{want, want != ""})
	}
}

func TestFutureLast(t *testing.T) {
	const minute = time.Minute
	for name, c := range map[string]struct{ ahead, want []time.Duration }{
		"none is ahead":  {[]time.Duration{0, -minute}, []time.Duration{0, -minute}},
		"within reason":  {[]time.Duration{15 * minute, 0}, []time.Duration{15 * minute, 0}},
		"one is ahead":   {[]time.Duration{16 * minute, 0, -minute}, []time.Duration{0, -minute, 16 * minute}},
		"all are ahead":  {[]time.Duration{90 * minute, 80 * minute}, []time.Duration{90 * minute, 80 * minute}},
		"there are none": {},
	} {
		var uploads []Upload
		var got []time.Duration
		for _, ahead := range c.ahead {
			uploads = append(uploads, Upload{Taken: epoch.Add(ahead)})
		}
		for _, u := range FutureLast(uploads, epoch) {
			got = append(got, u.Taken.Sub(epoch))
		}
		equal(t, name, got, c.want)
	}
}
