package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"nodeagent/internal/text/problem"
)

const oldPolicy = `{"apiVersion": "v1", "kind": "Policy", "note": "é果 9007199254740993",
"priorities": [{"name": "LeastRequestedPriority", "weight": 1}, {"name": "SelectorSpreadPriority", "weight": 1}]}
`

func runScheduler(stdin string, args ...string) (stdout, stderr string, err error) {
	var out, warnings strings.Builder
	cmd := schedulerCommand()
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&out)
	cmd.SetErr(&warnings)
	cmd.SetArgs(args)
	err = cmd.Execute()
	return out.String(), warnings.String(), err
}

// policyDir moves the test to a new directory that holds policy.json.
func policyDir(t *testing.T, policy string) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("policy.json", []byte(policy), 0o600); err != nil {
		t.Fatal(err)
	}
}

func policyAt(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func upgradePolicy(t *testing.T, path string, flags ...string) string {
	t.Helper()
	out, _, err := runScheduler("", append([]string{"upgrade", path, "--to", "3.11"}, flags...)...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func wantPolicyUntouched(t *testing.T, policy string) {
	t.Helper()
	if files, _ := filepath.Glob("*"); len(files) != 1 || policyAt(t, "policy.json") != policy {
		t.Errorf("the policy was touched: %v", files)
	}
}

func TestSchedulerUpgradeKeepsLinkModeAndOwner(t *testing.T) {
	policyDir(t, oldPolicy)
	uid := os.Getuid()
	if uid == 0 && os.Chown("policy.json", 1234, 1234) == nil {
		uid = 1234
	}
	if err := errors.Join(os.Chmod("policy.json", 0o660), os.Symlink("policy.json", "link")); err != nil {
		t.Fatal(err)
	}
	upgradePolicy(t, "link")
	if out := upgradePolicy(t, "link"); out != "No changes.\n" {
		t.Errorf("a second run said %q", out)
	}
	files, _ := filepath.Glob("*policy.json*")
	if len(files) != 2 || policyAt(t, files[1]) != oldPolicy ||
		!strings.Contains(policyAt(t, files[0]), "NodeAffinityPriority") {
		t.Fatalf("want the upgraded policy and one backup, got %v", files)
	}
	for _, name := range files {
		if info, _ := os.Lstat(name); info.Mode() != 0o660 || int(info.Sys().(*syscall.Stat_t).Uid) != uid {
			t.Errorf("%s is %v, %+v", name, info.Mode(), info.Sys())
		}
	}
	if target, _ := os.Readlink("link"); target != "policy.json" {
		t.Error("the link was replaced")
	}
}

func TestSchedulerDryRunWritesNothing(t *testing.T) {
	policyDir(t, oldPolicy)
	for _, path := range []string{"policy.json", "missing.json"} {
		diff := upgradePolicy(t, path, "--dry-run")
		if !strings.Contains(diff, `+            "name": "NodeAffinityPriority"`) {
			t.Errorf("the diff is %s", diff)
		}
	}
	wantPolicyUntouched(t, oldPolicy)
}

func TestSchedulerUpgradeMakesAMissingFile(t *testing.T) {
	policyDir(t, oldPolicy)
	upgradePolicy(t, "new/scheduler.json", "--priorities", "policy.json")
	got := policyAt(t, "new/scheduler.json")
	files, _ := filepath.Glob("new/*")
	if len(files) != 1 || !strings.Contains(got, "CheckVolumeBinding") ||
		strings.Contains(got, "NodeAffinityPriority") {
		t.Errorf("%v: %s", files, got)
	}
}

func TestSchedulerReadsFilesAsPeopleSaveThem(t *testing.T) {
	policyDir(t, oldPolicy)
	upgradePolicy(t, "policy.json")
	want := policyAt(t, "policy.json")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(oldPolicy)
	for _, saved := range []string{"\uFEFF" + oldPolicy, utf16, strings.ReplaceAll(oldPolicy, "\n", "\r\n\t")} {
		policyDir(t, saved)
		upgradePolicy(t, "policy.json")
		if policyAt(t, "policy.json") != want {
			t.Errorf("%q became %s", saved, policyAt(t, "policy.json"))
		}
	}
}

func TestSchedulerBadInputChangesNothing(t *testing.T) {
	policyDir(t, oldPolicy)
	for args, want := range map[string]string{
		"upgrade policy.json":                                "--to",
		"upgrade policy.json --to 4.0":                       "unknown release",
		"upgrade policy.json --to 3.9 --predicates absent":   "absent: cannot be read",
		"upgrade new.json --to 3.9 --predicates policy.json": "holds no predicates",
		"upgrade . --to 3.9":                                 "not a regular file",
		"upgrade --to 3.9":                                   "one policy file",
		"convert absent":                                     "no such file",
		"convert /dev/zero":                                  "1 MiB",
		"convert -":                                          "standard input: the document is empty",
		"convert policy.json --strict":                       "SelectorSpreadPriority is approximated",
		"downgrade":                                          "downgrade",
	} {
		out, _, err := runScheduler("", strings.Fields(args)...)
		if _, ok := errors.AsType[problem.List](err); !ok || !strings.Contains(err.Error(), want) || out != "" {
			t.Errorf("%s gave %q, %v", args, out, err)
		}
	}
	wantPolicyUntouched(t, oldPolicy)
}

func TestSchedulerConvertKeepsWarningsOutOfItsResult(t *testing.T) {
	out, warnings, err := runScheduler(oldPolicy, "convert", "-")
	if err != nil || !strings.HasPrefix(out, "apiVersion: kubescheduler.config.k8s.io/v1\n") ||
		strings.Contains(out, "warning") ||
		!strings.Contains(warnings, "warning: standard input: priorities: SelectorSpreadPriority is approximated") {
		t.Errorf("got %v\n%s\n%s", err, out, warnings)
	}
}
