package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"nodeagent/internal/api"
	"nodeagent/internal/cloud"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/rollout"
)

func (c *controller) identity(name string) (plan.Identity, bool) {
	if i := slices.IndexFunc(c.Identities, func(id plan.Identity) bool { return id.Name == name }); i >= 0 {
		return c.Identities[i], true
	}
	return plan.Identity{}, false
}

// advise tells a VM of a listed identity its pool's record. It asks the cloud nothing.
func (c *controller) advise(ctx context.Context, caller cloud.Caller, claimed string) (*rollout.Pool, error) {
	identity, listed := c.identity(caller.Identity)
	name, err := api.ParsePool(cmp.Or(identity.Labels[plan.PoolLabel], claimed))
	if !listed || err != nil { // its join says so
		return nil, nil //nolint:nilerr // it has no pool
	}
	record, err := c.api.Pool(ctx, name)
	return &rollout.Pool{Passed: record.Passed, Halted: record.Halted, Good: record.Good}, err
}

// admit gives a VM that has proved who it is its Node's name, and the certificate that it asks for.
func (c *controller) admit(ctx context.Context, caller cloud.Caller, r bootstrap.Request) ([]byte, error) {
	identity, listed := c.identity(caller.Identity)
	if !listed {
		return nil, cloud.Refuse(cloud.NotListed, "%s is not in the masters' NODE_IDENTITIES; "+
			"add it there, or launch the VM with one that is", caller.Identity)
	}
	if err := checkClientRequest(r); err != nil {
		return nil, err
	}
	held, err := c.holderOf(ctx, r.Name)
	if err != nil {
		return nil, err
	}
	if held.node.IsMaster() || c.isMastersName(r.Name) {
		return nil, cloud.Refuse(cloud.MastersName, "%s is a master's name; give the VM another", r.Name)
	}
	found := c.vms.find(ctx, caller.ProviderID)
	if err := checkVM(found, caller.Ref, r.Name); err != nil {
		return nil, err
	}
	earlier, fresh := held.before(found.VM, r.Returning)
	for _, ref := range earlier {
		if err := c.checkGone(ctx, r.Name, ref); err != nil {
			return nil, err
		}
	}
	if r.DryRun {
		return nil, nil
	}
	if fresh {
		if err := c.clear(ctx, r.Name, held.node, found.VM); err != nil {
			return nil, err
		}
		held.record.Data.Labels = ""
	}
	if err := c.enrol(ctx, held.record, found.VM, identity); err != nil || r.CSR == nil {
		return nil, err
	}
	return c.issue(ctx, r.CSR, fmt.Sprintf("the VM %s is running, as %s", found.ID, identity.Name))
}

// isMastersName knows those that have no Node too. A member of etcd may be named with a domain or without.
func (c *controller) isMastersName(name string) bool {
	return slices.ContainsFunc(c.Masters, func(master string) bool {
		return strings.HasPrefix(master+".", name+".") || strings.HasPrefix(name, master+".")
	})
}

func checkVM(found cloud.Found, ref cloud.Ref, name string) error {
	switch {
	case found.Err != nil:
		return fmt.Errorf("asking the cloud about the VM: %w", found.Err)
	case !found.Is(ref):
		return cloud.Refuse(cloud.UnknownInstance,
			"the cloud knows no instance %s where the masters are; a new one may take a moment to show", ref.ID)
	case !found.Running:
		return cloud.Refuse(cloud.NotRunning, "the cloud says that the instance %s is %s, and not running",
			ref.ID, found.State)
	case found.Name == "":
		return errors.New("the cloud has yet to give the VM a name")
	case found.Name != name:
		return cloud.Refuse(cloud.WrongName, "the instance %s is named %s, and so cannot be the node %s; "+
			"remove HOSTNAME_OVERRIDE", ref.ID, found.Name, name)
	}
	return nil
}

// holder is what the cluster has under a name. Either part may be zero.
type holder struct {
	node   kubeapi.Node
	record record
}

func (c *controller) holderOf(ctx context.Context, name string) (h holder, err error) {
	h.node, err = c.api.Node(ctx, name)
	if err == nil || kubeapi.Code(err) == http.StatusNotFound {
		h.record, err = c.recordOf(ctx, name)
	}
	return h, err
}

// before returns the VMs that must be gone before one takes the name.
// fresh says that the Node and the pods under that name are not this VM's.
func (h holder) before(vm cloud.VM, returning bool) (earlier []cloud.Ref, fresh bool) {
	recorded, registered := h.record.ref(), h.node.Metadata.UID != ""
	if recorded.ID == vm.ID {
		return nil, false
	}
	if recorded.ID != "" {
		earlier = append(earlier, recorded)
	}
	owner := cloud.Ref{ProviderID: h.node.Spec.ProviderID, ID: h.node.Metadata.Labels[plan.InstanceLabel]}
	others := owner.ProviderID != vm.ProviderID || (owner.ID != "" && owner.ID != vm.ID)
	if registered && others && !slices.Contains(earlier, owner) {
		earlier = append(earlier, owner)
	}
	// Where VMs follow one another under one providerID, only the host can tell that it has joined by token before.
	own := registered && returning && !others && (recorded.ID == "" || usesToken(h.node))
	return earlier, !own
}

func (c *controller) checkGone(ctx context.Context, name string, earlier cloud.Ref) error {
	const advice = "if that is gone for good, delete the Node and the ConfigMap of that name in " +
		plan.ControllerNamespace
	if earlier.ProviderID == "" {
		return cloud.Refuse(cloud.NameInUse, "the Node %s is that of a machine without a providerID; %s", name, advice)
	}
	switch found := c.vms.find(ctx, earlier.ProviderID); {
	case found.Err != nil:
		return fmt.Errorf("cannot tell whether the earlier VM named %s is gone: %w; %s", name, found.Err, advice)
	case found.Is(earlier):
		return cloud.Refuse(cloud.NameInUse, "%s is the name of another node, %s, which the cloud says is %s; "+
			"delete that VM, or give this one another name", name, earlier.ProviderID, found.State)
	}
	return nil
}

// clear removes what an earlier VM has left, so that the new one is given neither its range nor its pods' Secrets.
func (c *controller) clear(ctx context.Context, name string, node kubeapi.Node, by cloud.VM) error {
	query := url.Values{"fieldSelector": {"spec.nodeName=" + name}}
	if node.Metadata.UID == "" {
		query.Set("resourceVersion", "0") // as for most VMs. The server's cache spares etcd a list of all pods
	} else if err := c.api.Purge(ctx, kubeapi.NodePath(name), node.Metadata.UID); err != nil {
		return fmt.Errorf("deleting the earlier VM's Node: %w", err)
	} else {
		message := "its earlier VM is gone, and " + by.ID + " takes its place"
		c.tell(ctx, "gone", name, api.Event{Reason: "NodeReplaced", Message: message})
	}
	pods, err := kubeapi.List[kubeapi.Pod](ctx, c.api, "/api/v1/pods?"+query.Encode())
	for _, pod := range pods {
		if err := c.api.Purge(ctx, pod.Path(), pod.Metadata.UID); err != nil {
			return fmt.Errorf("deleting the earlier VM's pods: %w", err)
		}
	}
	return err
}
