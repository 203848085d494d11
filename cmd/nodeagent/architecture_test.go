package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"nodeagent/internal/policy"
)

func TestTheArchitecturePageHasTheLifecycleTableAndEveryStep(t *testing.T) {
	page, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	var table strings.Builder
	for _, rule := range policy.Lifecycle() {
		var next []string
		for _, phase := range rule.Next {
			next = append(next, "`"+string(phase)+"`")
		}
		fmt.Fprintf(&table, "| `%s` | %s | %s |\n", rule.Phase, rule.Meaning, strings.Join(next, ", "))
	}
	if !strings.Contains(string(page), table.String()) {
		t.Errorf("the page should have these rows:\n%s", table.String())
	}
	rest, found := string(page), false
	for _, step := range policy.AllSteps() {
		if _, rest, found = strings.Cut(rest, "| `"+string(step)+"` |"); !found {
			t.Fatalf("the page's table of steps lacks %s, or has it out of order", step)
		}
	}
}
