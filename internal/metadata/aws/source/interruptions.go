package source

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/service"
)

const lifecyclePath = "autoscaling/target-lifecycle-state"

func (s *source) InterruptionReaders() []service.InterruptionReader {
	return []service.InterruptionReader{
		s.poll("spot/instance-action", spot), s.poll(lifecyclePath, lifecycle),
		s.poll("events/maintenance/scheduled", scheduled), s.poll("events/recommendations/rebalance", rebalance),
	}
}

func (s *source) poll(path string, parse func([]byte) ([]cloud.Interruption, bool)) service.InterruptionReader {
	return func(ctx context.Context) ([]cloud.Interruption, time.Duration, error) {
		ctx, cancel := context.WithTimeout(ctx, 2*service.InterruptionPoll)
		defer cancel()
		body, err := s.metadata(ctx, path)
		if err != nil || body == nil {
			return nil, service.NextPoll(), err
		}
		interruptions, known := parse(body)
		if !known {
			err = service.Malformed(path, body)
		}
		return interruptions, service.NextPoll(), err
	}
}

func spot(body []byte) ([]cloud.Interruption, bool) {
	var n struct {
		Action string
		Time   time.Time
	}
	known := json.Unmarshal(body, &n) == nil && !n.Time.IsZero() &&
		slices.Contains([]string{"terminate", "stop", "hibernate"}, n.Action)
	return []cloud.Interruption{{Text: "spot interruption: " + n.Action, Ends: true, At: n.Time.UTC()}}, known
}

func rebalance(body []byte) ([]cloud.Interruption, bool) {
	var n struct {
		Time time.Time `json:"noticeTime"`
	}
	known := json.Unmarshal(body, &n) == nil && !n.Time.IsZero()
	return []cloud.Interruption{{Text: "rebalance recommendation"}}, known
}

func scheduled(body []byte) (interruptions []cloud.Interruption, _ bool) {
	const layout = "2 Jan 2006 15:04:05 MST"
	var events []struct{ Code, State, Description, NotBefore, NotAfter string }
	if json.Unmarshal(body, &events) != nil {
		return nil, false
	}
	for _, e := range events {
		begins, err := time.Parse(layout, e.NotBefore)
		ends, endErr := time.Parse(layout, e.NotAfter) // a retirement has none
		switch {
		case e.State == "completed" || e.State == "canceled" || (endErr == nil && time.Now().After(ends)):
		case e.State != "active" || err != nil || e.Code == "":
			return nil, false
		default:
			text := fmt.Sprintf("scheduled maintenance: %.40s", e.Code)
			interruptions = append(interruptions,
				cloud.Interruption{Text: text, Ends: true, Returns: true, Planned: true, At: begins.UTC()})
		}
	}
	return interruptions, true
}

func isWarm(state string) bool { return strings.HasPrefix(state, "Warmed:") }

func lifecycle(body []byte) ([]cloud.Interruption, bool) {
	switch state := strings.TrimSpace(string(body)); {
	case state == "Terminated":
		return []cloud.Interruption{{Text: "its group terminates it", Ends: true, Awaited: true}}, true
	case isWarm(state):
		return []cloud.Interruption{{Text: "its group has it in the warm pool", Ends: true, Awaited: true}}, true
	default:
		return nil, slices.Contains([]string{"InService", "Standby", "Detached"}, state)
	}
}

func (s *source) Warm(ctx context.Context) (bool, error) {
	state, err := s.metadata(ctx, lifecyclePath)
	return isWarm(string(state)), err
}
