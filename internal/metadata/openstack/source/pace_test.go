package source

import (
	"testing"
	"testing/synctest"
	"time"

	"nodeagent/internal/metadata/service"
	"nodeagent/test/fakecloud"
)

func TestPollingStaysWithinNeutronsLimits(t *testing.T) {
	for _, c := range []struct {
		limits        []fakecloud.Limit
		mostThrottled int
	}{{nil, 0}, {[]fakecloud.Limit{{Requests: 6, Per: time.Minute}}, 4}} {
		synctest.Test(t, func(t *testing.T) {
			instance := fakecloud.New(fakecloud.OpenStack, fakecloud.Data{UserData: "MAX_PODS: 7", Limits: c.limits})
			wire := service.NewWire(nil)
			wire.Next = fakecloud.Transport{Handler: instance}
			p := newPaced(wire)
			var body []byte
			for range 300 {
				_, _ = p.fetch(t.Context(), "meta_data.json")
				body, _ = p.fetch(t.Context(), "user_data")
				time.Sleep(time.Second)
			}
			if string(body) != "MAX_PODS: 7" || instance.Throttled() > c.mostThrottled {
				t.Errorf("%v: got %q, and %d requests were throttled", c.limits, body, instance.Throttled())
			}
		})
	}
}
