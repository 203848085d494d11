package backups

import (
	"strings"
	"testing"
)

func TestMakeRoom(t *testing.T) {
	snapshot := func(name string, revision int64) Copy {
		return Copy{Name: name, Size: 10, Revision: revision, Snapshot: true}
	}
	damaged := func(name string, revision int64) Copy {
		return Copy{Name: name, Size: 10, Revision: revision, Snapshot: true, Damaged: true}
	}
	replaced := func(name string, revision int64) Copy {
		return Copy{Name: name, Size: 30, Revision: revision, BeforeRestore: true}
	}
	three := []Copy{snapshot("a", 1), snapshot("c", 3), snapshot("b", 2)}
	const impossible = "(impossible)"
	for name, c := range map[string]struct {
		copies  []Copy
		missing int64
		want    string
	}{
		"there is room":               {three, 0, ""},
		"one byte is missing":         {three, 1, "a"},
		"exactly one copy is enough":  {three, 10, "a"},
		"the oldest go first":         {three, 11, "a b"},
		"the newest stays":            {three, 21, impossible},
		"there are no copies":         {nil, 1, impossible},
		"a wrong clock fools nothing": {[]Copy{snapshot("z", 1), snapshot("a", 2)}, 1, "z"},
		"an idle cluster goes by name": {
			[]Copy{snapshot("b", 4), snapshot("a", 4), snapshot("c", 4)}, 11, "a b",
		},
		"damaged snapshots go first": {[]Copy{snapshot("a", 0), snapshot("b", 2), damaged("c", 3)}, 1, "c"},
		"the newest good one stays":  {[]Copy{snapshot("a", 1), damaged("b", 2)}, 11, impossible},
		"only damaged snapshots":     {[]Copy{damaged("a", 1)}, 1, "a"},
		"an earlier restore's data":  {[]Copy{replaced("x", 1), replaced("y", 2), snapshot("a", 3)}, 30, "x"},
		"the last restore's data":    {[]Copy{replaced("x", 1), snapshot("a", 2), snapshot("b", 3)}, 11, impossible},
		"data is not a snapshot":     {[]Copy{snapshot("a", 1), replaced("x", 2)}, 1, impossible},
		"a stale member's data":      {[]Copy{replaced("x", 1), {Name: "y", Size: 5, Revision: 2}}, 5, "y"},
	} {
		names, ok := MakeRoom(c.copies, c.missing)
		got := strings.Join(names, " ")
		if !ok {
			got += impossible
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
