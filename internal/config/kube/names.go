package kube

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"nodeagent/internal/text/pattern"
)

var (
	subdomain = pattern.Lazy(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)
	labelWord = pattern.Lazy(`^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`)
)

const wordRule = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"

// IsDNSName reports whether s is a lower-case DNS name, as a Node's must be.
func IsDNSName(s string) bool { return len(s) <= 253 && subdomain().MatchString(s) }

// Covers reports whether a certificate for names, which may include wildcards, is valid for name.
func Covers(names []string, name string) bool {
	_, parent, _ := strings.Cut(name, ".")
	return slices.Contains(names, name) || slices.Contains(names, "*."+parent)
}

// CheckLabelValue checks the value of a label or a taint.
func CheckLabelValue(value string) error {
	if value != "" && (len(value) > 63 || !labelWord().MatchString(value)) {
		return fmt.Errorf("the value %.80q is malformed; use %s", value, wordRule)
	}
	return nil
}

// CheckKey checks the key of a label or a taint.
func CheckKey(key string) error {
	name := key
	if prefix, rest, found := strings.Cut(key, "/"); found {
		name = rest
		if !IsDNSName(prefix) {
			return fmt.Errorf("the key %.80q is malformed; what precedes the slash must be a lower-case DNS name", key)
		}
	}
	if len(name) > 63 || !labelWord().MatchString(name) {
		return fmt.Errorf("the key %.80q is malformed; use %s", key, wordRule)
	}
	return nil
}

// Labels that the agent sets.
const (
	LabelHostname     = "kubernetes.io/hostname"
	LabelZone         = "topology.kubernetes.io/zone"
	LabelRegion       = "topology.kubernetes.io/region"
	LabelInstanceType = "node.kubernetes.io/instance-type"
	// ControlPlane is both the label and the taint of a master.
	ControlPlane = "node-role.kubernetes.io/control-plane"
)

// A kubelet logs in as NodeUser followed by its Node's name, in NodeGroup.
const (
	NodeUser  = "system:node:"
	NodeGroup = "system:nodes"
)

var kubeletLabels = []string{
	LabelZone, LabelRegion, LabelHostname, "kubernetes.io/os", "kubernetes.io/arch",
	"beta.kubernetes.io/os", "beta.kubernetes.io/arch", "beta.kubernetes.io/instance-type",
	"failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region",
}

// KubeletMaySet reports whether a kubelet may give its own Node this label.
func KubeletMaySet(key string) bool {
	prefix, _, found := strings.Cut(key, "/")
	within := func(domain string) bool { return found && strings.HasSuffix("."+prefix, "."+domain) }
	return (!within("kubernetes.io") && !within("k8s.io")) ||
		within("kubelet.kubernetes.io") || within("node.kubernetes.io") || slices.Contains(kubeletLabels, key)
}

var retiredLabel = pattern.Lazy(
	`^(alpha|beta)\.kubernetes\.io/((fluentd|masq-agent|kube-proxy)-ds|metadata-proxy)-ready$`)

// RetiredLabel reports whether kube-up once set this label for its add-ons.
func RetiredLabel(key string) bool { return retiredLabel().MatchString(key) }

// Taint keeps pods off a Node.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// ParseTaint reads key=value:Effect or key:Effect.
func ParseTaint(text string) (Taint, error) {
	pair, effect, found := strings.Cut(text, ":")
	if !found {
		return Taint{}, fmt.Errorf("the taint %.80q has no effect; write key=value:NoSchedule", text)
	}
	key, value, _ := strings.Cut(pair, "=")
	t := Taint{strings.TrimSpace(key), strings.TrimSpace(value), strings.TrimSpace(effect)}
	return t, t.Check()
}

// Check checks each part of a taint.
func (t Taint) Check() error {
	var badEffect error
	if !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, t.Effect) {
		badEffect = fmt.Errorf("the taint %.80q has the effect %.80q; use NoSchedule, PreferNoSchedule or NoExecute",
			t.Key, t.Effect)
	}
	return errors.Join(CheckKey(t.Key), CheckLabelValue(t.Value), badEffect)
}
