package kube

import (
	"slices"
	"strings"
	"testing"
)

// What is written from parsed flags parses to the same flags.
func FuzzParseFlags(f *testing.F) {
	for _, seed := range []string{"--v 2", "--cluster_dns=1.1.1.1 --bare -v=3", "--a=--b=c", "word", "--a=\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		flags, err := ParseFlags(strings.Split(line, " "))
		again, againErr := ParseFlags(flags.Over(nil))
		if err == nil && (againErr != nil || !slices.Equal(flags, again)) {
			t.Errorf("%q became %q, and then %q (%v)", line, flags, again, againErr)
		}
	})
}

func TestQuantities(t *testing.T) {
	amounts := map[string]float64{"500m": 0.5, "1.5Gi": 1.5 * (1 << 30), "2e3": 2000, "1E": 1e18, "10%": 20, "100%": 0}
	for text, want := range amounts {
		if got, err := ParseThreshold(text, 200); err != nil || got != want {
			t.Errorf("%s is %g (%v), not %g", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "1GB", "NaN%", "101%"} {
		if _, err := ParseThreshold(text, 1); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
