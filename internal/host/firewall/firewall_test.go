package firewall

import (
	"os/exec"
	"strings"
	"testing"

	"nodeagent/test/isolated"
	"nodeagent/test/tools"
)

const rulesFile = `table inet nodeagent
delete table inet nodeagent
table inet nodeagent {
  chain postrouting {
    type nat hook postrouting priority srcnat;
    ip daddr 10.0.0.0/8 return
    ip6 daddr fc00::/7 return
    iifname "cni0" oifname != "cni0" masquerade
  }
  chain forward {
    type filter hook forward priority filter - 10;
    ip daddr 192.0.2.1 tcp dport != 53 reject with tcp reset
  }
}
`

func load(t *testing.T, file string) {
	t.Helper()
	if _, err := exec.LookPath("nft"); err != nil {
		tools.Skip(t, "it needs nft; scripts/install-tools installs it")
	}
	cmd := exec.CommandContext(t.Context(), "nft", "-f", "-")
	cmd.Stdin = strings.NewReader(file)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func TestAnyChangeToTheTableDiffers(t *testing.T) {
	if !isolated.Enter(t) {
		return
	}
	edited := func(old, now string) string { return strings.Replace(rulesFile, old, now, 1) }
	var comparer Comparer
	for name, c := range map[string]struct {
		loaded string
		want   bool
	}{
		"loaded again":        {rulesFile, false},
		"another table":       {"add table inet other; add chain inet other forward", false},
		"another address":     {edited("10.0.0.0/8", "11.0.0.0/8"), true},
		"another prefix":      {edited("fc00::/7", "fc00::/9"), true},
		"another port":        {edited("53", "80"), true},
		"another verdict":     {edited("reject with tcp reset", "accept"), true},
		"another priority":    {edited("- 10", "+ 10"), true},
		"another policy":      {edited("- 10;", "- 10; policy drop;"), true},
		"one more rule":       {"insert rule inet nodeagent forward accept", true},
		"an empty chain":      {"flush chain inet nodeagent forward", true},
		"a dormant table":     {"add table inet nodeagent { flags dormant; }", true},
		"the table is absent": {"delete table inet nodeagent", true},
	} {
		load(t, rulesFile)
		load(t, c.loaded)
		if got, err := comparer.Differs(t.Context(), "nft", []byte(rulesFile)); got != c.want || err != nil {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}

	load(t, rulesFile)
	if got, err := comparer.Differs(t.Context(), "nft", []byte(edited("53", "80"))); !got || err != nil {
		t.Errorf("a new file: got %v, %v", got, err)
	}
	if _, err := comparer.Differs(t.Context(), "nft", []byte("nonsense\n")); err == nil {
		t.Error("an invalid file was compared")
	}
	if got, err := comparer.Differs(t.Context(), "nft", []byte(rulesFile)); got || err != nil {
		t.Errorf("comparing has changed the kernel's rules: got %v, %v", got, err)
	}
}

func TestDropRemovesOnlyTheAgentsTable(t *testing.T) {
	if !isolated.Enter(t) {
		return
	}
	load(t, rulesFile+"table inet other {\n chain c {\n accept\n }\n}\n")
	if loaded, err := Loaded(); !loaded || err != nil {
		t.Errorf("got %v, %v", loaded, err)
	}
	for range 2 {
		if err := Drop(); err != nil {
			t.Fatal(err)
		}
	}
	if loaded, err := Loaded(); loaded || err != nil {
		t.Errorf("got %v, %v after the drop", loaded, err)
	}
	load(t, "flush chain inet other c") // fails if the other table is gone
}
