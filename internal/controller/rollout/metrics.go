package rollout

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	planner "nodeagent/internal/rollout"
)

type metrics struct {
	slots, halted  *prometheus.GaugeVec
	granted, halts *prometheus.CounterVec
	// shown has the pools that have series.
	shown map[string]bool
}

func newMetrics(registry prometheus.Registerer) metrics {
	factory, byPool := promauto.With(registry), []string{"pool"}
	return metrics{
		slots: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "nodeagent_controller_rollout_slots", Help: "Nodes of the pool that hold a rollout slot.",
		}, byPool),
		halted: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "nodeagent_controller_rollout_halted", Help: "1 if a failure has halted the pool's rollout.",
		}, byPool),
		granted: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "nodeagent_controller_rollout_slots_granted_total", Help: "Rollout slots granted in the pool.",
		}, byPool),
		halts: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "nodeagent_controller_rollout_halts_total", Help: "Failures that halted the pool's rollout.",
		}, byPool),
		shown: map[string]bool{},
	}
}

// show sets the gauges. It removes the series of pools that are gone, because nodes can make up pool names.
func (m metrics) show(pools map[string]*planner.Pool) {
	for name := range m.shown {
		if pools[name] == nil {
			m.slots.DeleteLabelValues(name)
			m.halted.DeleteLabelValues(name)
			m.granted.DeleteLabelValues(name)
			m.halts.DeleteLabelValues(name)
			delete(m.shown, name)
		}
	}
	for name, pool := range pools {
		m.shown[name] = true
		m.slots.WithLabelValues(name).Set(float64(len(pool.Slots)))
		m.halted.WithLabelValues(name).Set(float64(min(len(pool.Halted), 1)))
		m.granted.WithLabelValues(name).Add(0) // a counter must start at 0 for its first increase to show
		m.halts.WithLabelValues(name).Add(0)
	}
}

// forgetAll removes every series, so that only the leader reports on pools.
func (m metrics) forgetAll() { m.show(nil) }
