// Package fakecloud serves one instance's metadata as GCE, AWS or OpenStack
// does, and the parts of their APIs that the agent asks. It refuses what the real services refuse.
package fakecloud

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"
)

// The clouds.
const (
	GCE       = "gce"
	AWS       = "aws"
	OpenStack = "openstack"
)

// MTU returns that of a cloud's network: a VPC's default on AWS and GCE, and a Geneve network's on OpenStack.
// Of the documents that this package serves, only GCE's has the MTU.
func MTU(cloud string) int { return map[string]int{AWS: 9001, GCE: 1460, OpenStack: 1442}[cloud] }

// Credentials that the instance's identity has.
const (
	GoogleToken  = "made-up-google-token"
	AWSAccessKey = "ASIAMADEUP"
	AWSSecretKey = "made-up-secret-key"
	AWSSession   = "made-up-session"
)

// Data is what a cloud knows of an instance.
type Data struct {
	Name, IP, Zone string
	// Serial tells VMs of one name apart.
	Serial int
	// Firmware, if it is not 0, is the serial in the firmware's UUID, which a move or a resize may change alone.
	Firmware int
	// ID replaces the one that follows from Serial on AWS.
	ID string
	// Identity is its role's ARN, or its service account. Session replaces its ID as the name of the role's session.
	Identity, Session string
	// Owner is its account or project, if that is not the usual one.
	Owner string
	// State is what the cloud's API says of it.
	State State
	// Image is the one that it was launched from.
	Image string
	// Interruptions replace what is served while all is quiet, by their paths under meta-data/ or instance/.
	Interruptions map[string]string
	// Hook is the terminating hook of its group, and Released says that the lifecycle action has been completed.
	Hook     string
	Released bool
	// Limits replace the cloud's usual ones.
	Limits []Limit
	// UserData is the kube-env attribute on GCE.
	UserData   string
	Attributes map[string]string
	Aliases    []string
	// TagsOff and GuestAttributesOff are the real clouds' defaults, but not this one's.
	TagsOff, GuestAttributesOff bool
	GuestAttributes             map[string]string
	// Fault sees each request first, and reports whether it has answered it.
	Fault func(w http.ResponseWriter, r *http.Request) bool
}

// Instance is a metadata service.
type Instance struct {
	Cloud string

	mu        sync.Mutex
	data      Data
	changed   chan struct{}
	tokens    map[string]time.Time
	requests  []string
	counted   []time.Time
	throttled int
}

// New returns the service of an instance.
func New(cloud string, d Data) *Instance {
	if d.Zone == "" {
		d.Zone = map[string]string{GCE: "us-test1-b", AWS: "us-test-2a", OpenStack: "nova"}[cloud]
	}
	d.Attributes, d.GuestAttributes = maps.Clone(d.Attributes), map[string]string{}
	if d.Attributes == nil {
		d.Attributes = map[string]string{}
	}
	if d.Limits == nil {
		d.Limits = usualLimits[cloud]
	}
	d.checkTags(cloud)
	return &Instance{Cloud: cloud, data: d, changed: make(chan struct{}), tokens: map[string]time.Time{}}
}

// Update changes the instance, and wakes those who watch it.
func (i *Instance) Update(change func(*Data)) {
	i.mu.Lock()
	defer i.mu.Unlock()
	change(&i.data)
	i.data.checkTags(i.Cloud)
	close(i.changed)
	i.changed = make(chan struct{})
}

// Set adds an attribute, a tag or a meta key.
func (i *Instance) Set(name, value string) { i.Update(func(d *Data) { d.Attributes[name] = value }) }

// The paths of interruption notices.
const (
	Spot        = "spot/instance-action"
	Rebalance   = "events/recommendations/rebalance"
	Scheduled   = "events/maintenance/scheduled"
	Lifecycle   = "autoscaling/target-lifecycle-state"
	Preempted   = "preempted"
	Maintenance = "maintenance-event"
)

// Announce serves a notice at a path, or with "" ends it.
func (i *Instance) Announce(path, body string) {
	i.Update(func(d *Data) {
		notices := map[string]string{}
		maps.Copy(notices, d.Interruptions)
		if notices[path] = body; body == "" {
			delete(notices, path)
		}
		d.Interruptions = notices
	})
}

// SpotNotice is the body of one that is given now.
func SpotNotice() string {
	return asJSON(map[string]string{
		"action": "terminate", "time": time.Now().Add(2 * time.Minute).UTC().Format(time.RFC3339),
	})
}

// SetUserData replaces the kube-env.
func (i *Instance) SetUserData(text string) { i.Update(func(d *Data) { d.UserData = text }) }

// Data returns a copy of the instance's data.
func (i *Instance) Data() Data {
	d, _ := i.snapshot()
	return d
}

func (i *Instance) snapshot() (Data, <-chan struct{}) {
	i.mu.Lock()
	defer i.mu.Unlock()
	d := i.data
	d.Attributes, d.GuestAttributes = maps.Clone(d.Attributes), maps.Clone(d.GuestAttributes)
	return d, i.changed
}

// Requests returns the method and URL of each request so far.
func (i *Instance) Requests() []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.requests)
}

// DMI returns what the firmware of such an instance says.
func (i *Instance) DMI() map[string]string {
	dmi := map[string]map[string]string{
		GCE:       {"sys_vendor": "Google", "product_name": "Google Compute Engine"},
		AWS:       {"sys_vendor": "Amazon EC2", "product_name": "m5.large"},
		OpenStack: {"sys_vendor": "OpenStack Foundation", "product_name": "OpenStack Nova"},
	}[i.Cloud]
	d := i.Data()
	d.Serial = cmp.Or(d.Firmware, d.Serial)
	dmi["product_uuid"] = d.uuid()
	return dmi
}

// uuid starts like EC2's, as one in a few thousand of any cloud's does.
func (d Data) uuid() string { return fmt.Sprintf("ec200000-0000-4000-8000-%012d", d.Serial) }

func (i *Instance) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	i.requests = append(i.requests, r.Method+" "+r.URL.RequestURI())
	fault, throttled := i.data.Fault, i.overLimit(r)
	i.mu.Unlock()
	switch {
	case fault != nil && fault(w, r):
	case throttled:
		http.Error(w, "too many requests", http.StatusTooManyRequests)
	case i.Cloud == GCE:
		i.serveGCE(w, r)
	case i.Cloud == AWS:
		i.serveAWS(w, r)
	default:
		i.serveOpenStack(w, r)
	}
}

func asJSON(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// serve answers from a table of paths.
func serve(w http.ResponseWriter, r *http.Request, path string, table map[string]string) {
	body, ok := table[path]
	switch {
	case r.Method != http.MethodGet:
		http.Error(w, "method not allowed", http.StatusMethodNotAllowed)
	case !ok:
		http.Error(w, "<html><body><h1>404 - Not Found</h1></body></html>", http.StatusNotFound)
	default:
		fmt.Fprint(w, body)
	}
}
