package lab_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"nodeagent/internal/units"
	"nodeagent/test/lab"
	"nodeagent/test/samples"
)

// systemd itself reads back what the writers of units and environment files wrote.
func TestTextStaysTextInSystemd(t *testing.T) {
	w := newWorld(t)
	h := w.launch(lab.Spec{Name: "host"})
	texts := slices.DeleteFunc(samples.Strings(1, 2000), func(s string) bool { return strings.ContainsRune(s, 0) })
	vars := map[string]string{}
	for i, text := range texts {
		// systemd takes no file with these, and no proxy's URL can hold one.
		if !strings.ContainsAny(text, "\ufffe\uffff") {
			vars[fmt.Sprintf("V%d", i)] = text
		}
	}
	unit := units.File("text.service", units.Section{Name: "Service", Lines: []string{
		"Type=oneshot", "EnvironmentFile=/text.env", "StandardOutput=append:/text.out",
		units.Exec("ExecStart", append([]string{"printf", `%s\0`}, texts...)...), units.Exec("ExecStart", "env", "-0"),
	}})
	w.must(h.Write(unit.Path, string(unit.Data)))
	w.must(h.Write("/text.env", string(units.Environment(vars))))
	got := strings.Split(w.sh(h, "systemctl daemon-reload; systemctl start text; cat /text.out"), "\x00")
	for i, text := range texts {
		w.equal("an argument", got[i], text)
	}
	for name, text := range vars {
		if !slices.Contains(got[len(texts):], name+"="+text) {
			t.Errorf("the variable %s did not come back as %q", name, text)
		}
	}
}
