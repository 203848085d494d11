package agent

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"time"

	"nodeagent/internal/api"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/controlplane/addons"
	"nodeagent/internal/etcd"
	"nodeagent/internal/host/disks"
	"nodeagent/internal/host/systemd"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/metadata"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/node/health"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/rollout"
	"nodeagent/internal/source"
	"nodeagent/internal/source/fetch"
	"nodeagent/internal/state"
)

// Machine is what the agent acts on, but for files and for the downloads and calls to the cloud that need no
// running host. There is the running one, an inert one for --root, and the tests'.
type Machine struct {
	// Live is false where nothing runs, and the actions that need something to are left out.
	Live  bool
	Clock Clock
	Units Units
	Host  Host
	Etcd  Etcd
	// Health and Cluster connect as a host, with the credentials that are then on disk.
	Health        func(state.Node) health.Source
	Cluster       func(state.Node) Cluster
	Remote        func(fetch.Identity, settings.Proxy) Remote
	Interruptions func(*metadata.Client) Interruptions
}

// Interruptions is what the cloud says of the VM's future. Package metadata documents the methods.
type Interruptions interface {
	WatchInterruptions(ctx context.Context, see func([]cloud.Interruption), fault func(error))
	Warm(ctx context.Context) (bool, error)
	CompleteLifecycleAction(ctx context.Context, client *http.Client, hook string) error
}

func fromMetadata(source *metadata.Client) Interruptions { return source }

// Remote is the web and the cloud's buckets. Package fetch documents the methods.
type Remote interface {
	source.Web
	etcd.Objects
	Download(ctx context.Context, from *url.URL, to io.Writer) error
}

func connect(identity fetch.Identity, proxy settings.Proxy) Remote { return fetch.New(identity, proxy) }

// Clock tells the date, which certificates, generations and the spread go by. Waits use package time.
type Clock interface{ Now() time.Time }

// Units is systemd. Start and Restart only queue a job, and Stop waits.
type Units interface {
	States(ctx context.Context, names ...string) ([]systemd.State, error)
	Started(ctx context.Context, name string) (time.Time, error)
	Exit(ctx context.Context, name string) (result string, status int)
	Outdated(ctx context.Context, name string) bool

	Start(ctx context.Context, name string) error
	Restart(ctx context.Context, name string) error
	Stop(ctx context.Context, name string) error
	Reload(ctx context.Context) error
	Refresh(ctx context.Context, names ...string) error
}

// Host is the hardware, the kernel and the container runtime.
type Host interface {
	Facts() plan.Host
	// Version returns a kubelet's, or zero where none can be run. With no program it is a Guess.
	Version(ctx context.Context, kubelet string) (kube.Version, error)
	SurveyDisks(ctx context.Context, layout disks.Layout, asked settings.Disks) (disks.Work, error)
	// FirewallRules counts those that the kernel has in the agent's table.
	FirewallRules() (int, error)
	Sysctl(name string) string
	// LacksImage is false where containerd does not answer.
	LacksImage(ctx context.Context, tools plan.Tools, name string) bool

	LoadFirewall(ctx context.Context, nft string) error
	DropFirewall(ctx context.Context, nft string) error
	PrepareKernel(ctx context.Context, modules []string, sysctls map[string]string) []error
	ImportImage(ctx context.Context, tools plan.Tools, archive string) error
	// Renumber stops the pods that have an address, and removes the bridge and the leases.
	Renumber(ctx context.Context, tools plan.Tools) error
	// RemovePods takes away the pods and their network, and leaves containerd stopped.
	RemovePods(ctx context.Context, tools plan.Tools, kubeProxy string) error
	Console(line string)
	// FreeMemory gives the garbage back, which an idle daemon would never collect.
	FreeMemory()
}

// Etcd is the running store, and the program that restores it. Package etcd documents the methods.
type Etcd interface {
	Ask(ctx context.Context, hosts []string) ([]etcd.Answer, error)
	// Release is zero for a program that does not tell.
	Release(ctx context.Context, program string) policy.EtcdRelease
	Versions(ctx context.Context, hosts []string) []etcd.Running
	Statuses(ctx context.Context, hosts []string) ([]etcd.Status, error)
	Samples(ctx context.Context, terms plan.Invariants, resources []string) (pki.Samples, error)
	Download(ctx context.Context, to io.Writer) error

	Enter(ctx context.Context, self string, own etcd.Blank) (etcd.Course, error)
	Unpack(ctx context.Context, tool, self, db, dir string) error
	Defragment(ctx context.Context, member etcd.Status) error
	Disarm(ctx context.Context) error
}

// Cluster is the API server. Package cluster documents the methods.
type Cluster interface {
	VersionFor(ctx context.Context, p *plan.Plan) kube.Version
	Version(ctx context.Context) kube.Version
	Drain(ctx context.Context) policy.Drain
	TryLogin(ctx context.Context, p *plan.Plan) policy.Login
	OwnNode(ctx context.Context) (policy.Node, error)
	WatchNode(ctx context.Context, see func(policy.Node)) error
	Nodes(ctx context.Context) policy.Nodes
	CanJoin(ctx context.Context) error
	ControllersRun(ctx context.Context) error
	KubeletVerification(ctx context.Context) (*plan.KubeletVerification, error)
	Controls(ctx context.Context) (api.Controls, error)
	AnyStaged(ctx context.Context) (bool, error)
	PoolOf(ctx context.Context, p *plan.Plan, on cloud.Input) (*rollout.Pool, error)

	ReportStatus(ctx context.Context, was, r api.Report, staged bool) error
	RecordEvent(ctx context.Context, e api.Event) error
	Mark(ctx context.Context, change func(policy.Marks) policy.Marks) error
	Evict(ctx context.Context, by time.Time) error
	Join(ctx context.Context, p *plan.Plan, on cloud.Input, r bootstrap.Request) ([]byte, error)
	SetKubeletVerification(ctx context.Context, v *plan.KubeletVerification) error
	UpdateLock(ctx context.Context, change func(policy.LockAt) (policy.Lock, error)) error
	Keep(ctx context.Context, objects []plan.Object) error
	Relabel(ctx context.Context, old, labels map[string]string) error
	Cordon(ctx context.Context) error
	DeleteNode(ctx context.Context) error
	Declare(ctx context.Context, r plan.Dependencies) error
	ApplyAddons(ctx context.Context, queue *addons.Queue) error
	Lingers(ctx context.Context, path string) (bool, error)
	Close()
}

type systemClock struct{}

func (systemClock) Now() time.Time { return time.Now() }

func (m Machine) unit(ctx context.Context, name string) (systemd.State, error) {
	states, err := m.Units.States(ctx, name)
	if err != nil {
		return systemd.State{}, err
	}
	return states[0], nil
}
