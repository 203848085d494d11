package source

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/service"
)

// preemptionTime is how long a preempted VM has.
const preemptionTime = 30 * time.Second

func (s *source) InterruptionReaders() []service.InterruptionReader {
	var preempted time.Time
	return []service.InterruptionReader{
		s.follow("instance/preempted", func(value string) ([]cloud.Interruption, bool) {
			if value != "TRUE" {
				preempted = time.Time{}
				return nil, value == "FALSE"
			}
			if preempted.IsZero() {
				preempted = time.Now().Add(preemptionTime)
			}
			return []cloud.Interruption{{Text: "preempted", Ends: true, At: preempted}}, true
		}),
		// A migration is announced only if this has been read since the last one.
		s.follow("instance/maintenance-event", func(value string) ([]cloud.Interruption, bool) {
			switch value {
			case "MIGRATE_ON_HOST_MAINTENANCE":
				return []cloud.Interruption{{Text: "live migration for host maintenance"}}, true
			case "TERMINATE_ON_HOST_MAINTENANCE":
				return []cloud.Interruption{{Text: "host maintenance: terminate", Ends: true, Returns: true}}, true
			}
			return nil, value == "NONE"
		}),
	}
}

// follow reads a key, and from then on has the server hold the request until that changes.
func (s *source) follow(path string, parse func(value string) ([]cloud.Interruption, bool)) service.InterruptionReader {
	etag := ""
	return func(ctx context.Context) ([]cloud.Interruption, time.Duration, error) {
		suffix, began := path, time.Now()
		if etag != "" {
			suffix += fmt.Sprintf("?wait_for_change=true&timeout_sec=%d&last_etag=%s", hangSeconds,
				url.QueryEscape(etag))
		}
		r, err := s.fetch(ctx, suffix, (hangSeconds+10)*time.Second)
		pause := service.InterruptionPoll - time.Since(began) // a server that answers at once must not be hammered
		if r.ETag != "" && r.ETag != etag {
			pause = 0
		}
		if etag = r.ETag; err != nil || r.Absent {
			return nil, pause, err
		}
		interruptions, known := parse(strings.TrimSpace(string(r.Body)))
		if !known {
			err = service.Malformed(path, r.Body)
		}
		return interruptions, pause, err
	}
}
