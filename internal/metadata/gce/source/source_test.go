package source

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/service"
	"nodeagent/test/fakecloud"
)

func launch() (*fakecloud.Instance, *source) {
	instance, wire := fakecloud.New(fakecloud.GCE, fakecloud.Data{}), service.NewWire(nil)
	wire.Next = fakecloud.Transport{Handler: instance}
	return instance, open(wire, "").(*source)
}

func TestAnInstanceWithoutAServiceAccountSaysSo(t *testing.T) {
	_, s := launch()
	if _, err := s.IdentityToken(t.Context(), "ours"); !strings.Contains(fmt.Sprint(err), "needs a service account") {
		t.Errorf("got %v", err)
	}
}

func TestAWatchSeesANewAttributeWithoutPolling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		instance, s := launch()
		changes := 0
		go s.Watch(t.Context(), func() { changes++ })
		synctest.Wait()
		before := changes
		instance.Set("a", "b")
		synctest.Wait()
		requests := len(instance.Requests())
		got, err := s.Get(t.Context(), cloud.Item{Kind: cloud.Attribute, Name: "a"})
		if string(got) != "b" || changes != before+1 || len(instance.Requests()) != requests {
			t.Errorf("got %q, %v, after %d changes and %q", got, err, changes-before, instance.Requests())
		}
	})
}
