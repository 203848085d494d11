package doctor

import "testing"

func TestTheAPIServersQuotesOfAnObjectAreRedacted(t *testing.T) {
	const log = `E0101 writers.go "Unhandled Error" err="failed to create typed patch object (shop/web; apps/v1): ` +
		`.env[name=\"PIN\"].value: expected string, got &value.valueUnstructured{Value:918273645}"` + "\nthe next line"
	const want = `E0101 writers.go "Unhandled Error" err="(secret)` + "\nthe next line"
	if got := likelySecret().ReplaceAllString(log, "(secret)"); got != want {
		t.Errorf("got %q", got)
	}
}
