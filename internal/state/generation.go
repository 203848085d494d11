package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
)

// Generation is one applied plan, and the input that it was rendered from.
type Generation struct {
	Number int
	Time   time.Time
	Steps  step.Set
	Input  cloud.Input
	// Plan is nil in a generation that the first release wrote.
	Plan *plan.Plan
	// Failed is true if the generation failed verification.
	Failed bool
}

type storedGeneration struct {
	Number int         `json:"number"`
	Time   time.Time   `json:"time"`
	Steps  []string    `json:"steps"`
	Input  storedInput `json:"snapshot,omitzero"`
	Plan   *storedPlan `json:"plan,omitempty"`
	Failed bool        `json:"failed,omitempty"`
}

type storedInput struct {
	Cloud       string         `json:"cloud"`
	Local       bool           `json:"local,omitempty"`
	Endpoint    netip.AddrPort `json:"endpoint,omitzero"`
	EndpointURL string         `json:"endpointURL,omitempty"`
	Instance    storedInstance `json:"instance"`
	Documents   []storedText   `json:"documents"`
	// Values has keys of the form KIND:NAME.
	Values   map[string][]byte `json:"values,omitempty"`
	Versions map[string]string `json:"versions,omitempty"`
	Pinned   []byte            `json:"pinned,omitempty"`
}

type storedInstance struct {
	Name       string   `json:"name"`
	ID         string   `json:"id,omitempty"`
	ProviderID string   `json:"providerID,omitempty"`
	Zone       string   `json:"zone,omitempty"`
	Region     string   `json:"region,omitempty"`
	Type       string   `json:"type,omitempty"`
	Image      string   `json:"image,omitempty"`
	IPs        []string `json:"ips,omitempty"`
	MTU        int      `json:"mtu,omitempty"`
}

type storedText struct {
	Source string `json:"source"`
	Data   []byte `json:"data"`
}

// GenerationPath returns where a generation is stored.
func GenerationPath(number int) string { return fmt.Sprintf("%s/%d.json", GenerationsDir, number) }

// File returns the generation as it is stored. One with no number is stored at PartialPath.
func (g Generation) File() plan.File {
	path := PartialPath
	if g.Number != 0 {
		path = GenerationPath(g.Number)
	}
	return encode(path, storedGeneration{
		Number: g.Number, Time: g.Time, Input: storeInput(g.Input), Plan: storePlan(g.Plan), Failed: g.Failed,
		Steps: convert(g.Steps, func(s step.Step) string { return string(s) }),
	})
}

// ParseGeneration reads a stored generation.
func ParseGeneration(data []byte) (Generation, error) {
	var g storedGeneration
	if err := json.Unmarshal(data, &g); err != nil {
		return Generation{}, err
	}
	if len(g.Steps) == 0 {
		return Generation{}, errors.New("it holds no generation")
	}
	return Generation{
		Number: g.Number, Time: g.Time, Input: g.Input.load(), Plan: g.Plan.load(), Failed: g.Failed,
		Steps: convert(g.Steps, func(s string) step.Step { return step.Step(s) }),
	}, nil
}

func storeInput(s cloud.Input) storedInput {
	stored := storedInput{
		Cloud: string(s.Cloud), Local: s.Local, Instance: storedInstance(s.Instance),
		Endpoint: s.Endpoint.Address, EndpointURL: s.Endpoint.URL,
		Documents: convert(s.Documents, func(t cloud.Text) storedText { return storedText(t) }), Pinned: s.Pinned,
		Versions: s.Versions,
	}
	if len(s.Values) > 0 {
		stored.Values = map[string][]byte{}
	}
	for item, value := range s.Values {
		stored.Values[string(item.Kind)+":"+item.Name] = value
	}
	return stored
}

func (s storedInput) load() cloud.Input {
	snap := cloud.Input{
		Cloud: cloud.Name(s.Cloud), Local: s.Local, Instance: cloud.Instance(s.Instance),
		Endpoint:  cloud.Endpoint{Address: s.Endpoint, URL: s.EndpointURL},
		Documents: convert(s.Documents, func(t storedText) cloud.Text { return cloud.Text(t) }), Pinned: s.Pinned,
		Versions: s.Versions,
		Values:   map[cloud.Item][]byte{}, // never nil, which would have another fingerprint
	}
	for key, value := range s.Values {
		kind, name, _ := strings.Cut(key, ":")
		snap.Values[cloud.Item{Kind: cloud.Kind(kind), Name: name}] = value
	}
	return snap
}
