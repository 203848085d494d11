package source

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"net/url"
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
		notices, known := parse(body)
		if !known {
			err = service.Malformed(path, body)
		}
		return notices, service.NextPoll(), err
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

func scheduled(body []byte) (notices []cloud.Interruption, _ bool) {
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
			notices = append(notices,
				cloud.Interruption{Text: text, Ends: true, Returns: true, Planned: true, At: begins.UTC()})
		}
	}
	return notices, true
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

// CompleteLifecycleAction completes one hook by its name, as the group's others are not the agent's to complete.
func (s *source) CompleteLifecycleAction(ctx context.Context, client *http.Client, hook string) error {
	home, err := s.whereabouts(ctx)
	if err != nil {
		return err
	}
	body, err := s.askGroups(ctx, client, "DescribeAutoScalingInstances",
		url.Values{"InstanceIds.member.1": {home.InstanceID}})
	if err != nil {
		return err
	}
	var reply struct {
		Group string `xml:"DescribeAutoScalingInstancesResult>AutoScalingInstances>member>AutoScalingGroupName"`
	}
	if xml.Unmarshal(body, &reply) != nil || reply.Group == "" {
		return errors.New("autoscaling:DescribeAutoScalingInstances: the instance is in no group")
	}
	_, err = s.askGroups(ctx, client, "CompleteLifecycleAction", url.Values{
		"AutoScalingGroupName": {reply.Group}, "LifecycleHookName": {hook}, "InstanceId": {home.InstanceID},
		"LifecycleActionResult": {"CONTINUE"},
	})
	return err
}

func (s *source) askGroups(ctx context.Context, client *http.Client, action string, form url.Values) ([]byte, error) {
	form.Set("Action", action)
	form.Set("Version", "2011-01-01")
	req, err := s.asRole(ctx, "autoscaling", form)
	if err != nil {
		return nil, err
	}
	status, body, err := service.ReadReply(client, req)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("autoscaling:%s: %d %s %s", action, status, http.StatusText(status), errorCode(body))
	}
	return body, err
}
