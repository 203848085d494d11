package lifecycle_test

import (
	"testing"

	"nodeagent/internal/node/outcome"
	"nodeagent/internal/node/status"
	"nodeagent/internal/plan"
)

func TestTheMotdIsWrittenBeforeTheStatusSaysReady(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		h.setDoc(pods(50))
		a, motd := h.agent(), ""
		a.Status.OnChange = func(r status.Record) {
			if r.State == status.Applying {
				motd = ""
			} else if r.State == status.Ready && motd == "" {
				motd = h.read(plan.Motd)
			}
		}
		h.ends("boot", a.Boot(h.Context()), outcome.Done)
		w.contains(motd, "nodeagent: ready")
	})
}
