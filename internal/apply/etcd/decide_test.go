package etcd

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"

	"nodeagent/internal/render/master"
)

// view reads members as HOST for a founder that has not started, HOST+ for one
// that has, and HOST? for one that was added later.
func view(text string) answer {
	var a answer
	for word := range strings.FieldsSeq(text) {
		m := member{Name: master.MemberName(word[:1]), PeerURLs: []string{master.PeerURL(word[:1])}}
		switch word[1:] {
		case "+":
			m.ClientURLs = []string{master.ClientURL(word[:1])}
		case "?":
			m.Name = ""
		}
		a.view = append(a.view, m)
	}
	return a
}

func TestDecide(t *testing.T) {
	own := blank{"mine", []string{"a", "b", "c"}}
	me, empty := answer{blank: &own}, answer{blank: &blank{"other", own.Members}}
	silent := answer{err: errors.New("refused")}
	for name, c := range map[string]struct {
		answers [3]answer
		want    course
		why     string
	}{
		"all are blank":                         {[3]answer{me, empty, empty}, found, ""},
		"one has just founded":                  {[3]answer{me, view("a b c"), empty}, found, ""},
		"the others are running":                {[3]answer{me, view("a b+ c+"), view("a b+ c+")}, found, ""},
		"a blank majority":                      {[3]answer{me, empty, silent}, 0, "c does not answer"},
		"the silent one may know more":          {[3]answer{me, view("a b c"), silent}, 0, "c does not answer"},
		"it has lost its disk":                  {[3]answer{me, view("a+ b+ c+"), silent}, rejoin, ""},
		"one view is stale":                     {[3]answer{me, view("a b c"), view("a+ b c+")}, rejoin, ""},
		"the other blank one has lost its disk": {[3]answer{me, empty, view("a b+ c+")}, rejoin, ""},
		"it was removed":                        {[3]answer{me, view("b+ c+"), view("b+ c+")}, rejoin, ""},
		"it was added and did not start":        {[3]answer{me, view("a? b+ c+"), view("a? b+ c+")}, rejoin, ""},
		"it replaces another name":              {[3]answer{me, view("d b+ c+"), view("d b+ c+")}, rejoin, ""},
		"its twin lives": {[3]answer{view("a+ b+ c+"), view("a+ b+ c+"), silent}, 0,
			"another host answers as a"},
		"its twin is blank": {[3]answer{empty, empty, empty}, 0, "another host answers as a"},
		"its name leads nowhere": {[3]answer{silent, view("a+ b+ c+"), view("a+ b+ c+")}, 0,
			"does not lead to this master"},
		"the lists differ": {[3]answer{me, empty, {blank: &blank{"other", []string{"a", "c"}}}}, 0,
			"c has another INITIAL_ETCD_CLUSTER"},
	} {
		for i, host := range own.Members {
			c.answers[i].host = host
		}
		got, err := decide("a", own, c.answers[:])
		if (err == nil) != (c.why == "") || !strings.Contains(fmt.Sprint(err), c.why) || (err == nil && got != c.want) {
			t.Errorf("%s: got %d, %v", name, got, err)
		}
	}
}

func TestOnlyAWholeSnapshotIsTaken(t *testing.T) {
	message := func(blob string) string {
		return `{"result":{"blob":"` + base64.StdEncoding.EncodeToString([]byte(blob)) + `"}}` + "\n"
	}
	sum := sha256.Sum256([]byte("database"))
	whole := message("data") + message("base") + message(string(sum[:]))
	var out bytes.Buffer
	if err := decodeSnapshot(&out, strings.NewReader(whole)); err != nil || out.String() != "database"+string(sum[:]) {
		t.Errorf("got %q, %v", &out, err)
	}
	for _, broken := range []string{
		"", message("data"), whole[:len(whole)-9], message("data") + message(string(sum[:])), whole + `{"error":{}}`,
	} {
		if decodeSnapshot(&out, strings.NewReader(broken)) == nil {
			t.Errorf("%q was taken", broken)
		}
	}
}
