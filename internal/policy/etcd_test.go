package policy

import (
	"strings"
	"testing"

	"nodeagent/internal/plan"
	"nodeagent/internal/units"
)

func programs(versions string) (all []EtcdProgram) {
	for _, v := range list(versions) {
		all = append(all, EtcdProgram{"/etcd-" + v, ParseEtcdRelease(v)})
	}
	return all
}

func TestWhichEtcdRuns(t *testing.T) {
	const all = "3.4.40 3.5.30 3.6.12 3.7.1"
	for name, c := range map[string]struct {
		image, inUse       string
		data               int
		members            string
		hold               bool
		want, fit, problem string
	}{
		"a new cluster gets the goal":     {image: all, want: "3.7.1"},
		"the newest patch":                {image: "3.5.9 3.5.30 3.5.10", want: "3.5.30"},
		"unknown data keeps its etcd":     {image: all, inUse: "3.4.40", want: "3.4.40"},
		"no etcd":                         {},
		"members are ready":               {all, "3.5.30", 5, "3.5.26 3.6.0", false, "3.6.12", "3.5.30 3.6.12", ""},
		"a member's patch is too old":     {all, "3.5.30", 5, "3.5.30 3.5.25", false, "3.5.30", "3.5.30", ""},
		"a member is silent":              {all, "3.5.30", 5, "", false, "3.5.30", "3.5.30", ""},
		"held":                            {all, "3.5.30", 5, "3.5.30", true, "3.5.30", "3.5.30", ""},
		"a step that has begun goes on":   {all, "3.6.12", 5, "", true, "3.6.12", "3.5.30 3.6.12", ""},
		"a new VM starts with the data's": {all, "", 5, "3.5.30", false, "3.5.30", "3.5.30", ""},
		"never past the goal":             {"3.6.12 3.5.30", "3.5.30", 5, "3.5.30", false, "3.5.30", "3.5.30", ""},
		"the next step is missing":        {"3.5.30 3.7.1", "3.5.30", 5, "3.5.30", false, "3.5.30", "3.5.30", ""},
		"any 3.4 may be left":             {"3.5.30", "", 4, "", false, "3.5.30", "3.5.30", ""},
		"only the next, members ready":    {"3.6.12", "", 5, "3.5.26", false, "3.6.12", "3.6.12", ""},
		"only the next, patch unknown":    {"3.7.1", "", 6, "", false, "3.7.1", "3.7.1", "must start from 3.6.11"},
		"too new":                         {"3.7.1", "", 5, "", false, "", "", "bake the latest 3.6"},
		"too new for 3.4":                 {"3.7.1", "", 4, "", false, "", "", "bake the latest 3.5"},
		"a first release":                 {image: "3.6.0", want: "3.6.0"},
		"too old":                         {"3.4.40", "", 5, "", false, "", "", "cannot go back"},
	} {
		e := Etcd{Programs: programs(c.image), InUse: "/etcd-" + c.inUse, Data: c.data, Hold: c.hold}
		for _, v := range list(c.members) {
			e.Members = append(e.Members, ParseEtcdRelease(v))
		}
		got, err := e.Choose()
		equal(t, name, strings.TrimPrefix(got.Path, "/etcd-"), c.want)
		equal(t, name+": Fit", strings.ReplaceAll(strings.Join(e.Fit(), " "), "/etcd-", ""), c.fit)
		errorHas(t, name, err, c.problem)
	}
}

func TestWhichDataEtcd36MayOpen(t *testing.T) {
	for data, want := range map[int]string{0: "", 4: "would damage it", 5: "", 6: "", 7: "3.6.12 cannot go back"} {
		errorHas(t, "3.6.12", CheckEtcd(ParseEtcdRelease("3.6.12"), data), want)
	}
}

func etcdFacts(image string, data int) edit {
	return func(s *Situation) {
		s.Data.Etcd = Etcd{Programs: programs(image), Data: data}
		s.Target.Plan.Units[1].Program = "/etcd-" + image
	}
}

func TestEtcdNeverStartsOnDataThatItWouldDamage(t *testing.T) {
	verdicts(t, onMaster,
		when("two steps", "would damage it", etcdFacts("3.7.1", 5), forced),
		when("the data is being replaced", proceeds, etcdFacts("3.7.1", 5), restoring),
		when("the data is given up", proceeds, etcdFacts("3.7.1", 5), unreadable, newCluster),
		when("the patch is in doubt", "must start from 3.5.26", etcdFacts("3.6.12", 5)),
		when("the patch is in doubt, forced", proceeds, etcdFacts("3.6.12", 5), forced),
	)
}

func TestWhenABackupComesFirst(t *testing.T) {
	upgrade, newUnit := changed(home.VersionFile()), changed(units.Path(plan.Etcd))
	stopped := func(s *Situation) { s.Running = nil }
	decides(t, onMaster, func(d Decision) Need { return d.Backup },
		when("an unrelated change", Needless),
		when("an unrelated change, forced", Needless, forced),
		when("a new Kubernetes", Required, upgrade),
		when("a new Kubernetes, forced", IfAble, upgrade, forced),
		when("a new etcd unit", Required, newUnit),
		when("a new etcd binary", Required, func(s *Situation) { s.Target.Plan.Units[1].Build = "2" }),
		when("a new etcd, forced", IfAble, newUnit, forced),
		when("etcd is down", IfAble, newUnit, stopped, etcdFacts("3.5.30", 5)),
		when("etcd is down, and its data's version unknown", IfAble, newUnit, stopped, etcdFacts("3.5.30", 0)),
		when("etcd is down, and migrates", Required, newUnit, stopped, etcdFacts("3.5.30", 4)),
		when("a repair", IfAble, newUnit, cause(Drift)),
		when("a rollback", Needless, upgrade, cause(FailedVerification)),
		when("no data", Needless, upgrade, noData),
		when("a restore", Needless, upgrade, restoring),
		when("an external etcd", Needless, upgrade, func(s *Situation) { s.Target.Plan.Datastore.Data = "" }),
	)
}
