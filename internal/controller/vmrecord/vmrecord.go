package controller

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/cloud"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
)

const (
	recordsPath = kubeapi.ControllerMaps
	// sweepInterval is how often the cloud is asked about the VMs that have a record and no Node.
	sweepInterval = 10 * time.Minute
)

func onlyRecords() url.Values { return url.Values{"labelSelector": {kubeapi.RecordLabel + "=vm"}} }

// record says which VM has a name. It is a ConfigMap of that name, which no node can read or write.
type record struct {
	Metadata kubeapi.Meta
	Data     recordData
}

// recordData is shared by masters with different agents.
type recordData struct {
	Instance   string `json:"instance"`
	ProviderID string `json:"providerID"`
	Identity   string `json:"identity"`
	// Labels has the keys of those that its Node may have been given, with blanks between.
	Labels string `json:"labels"`
}

func (r record) ref() cloud.Ref { return cloud.Ref{ProviderID: r.Data.ProviderID, ID: r.Data.Instance} }

// fits reports whether a Node is that of the recorded VM, for all that it shows.
func (r record) fits(node kubeapi.Node) bool {
	return r.Data.Instance != "" && r.Data.ProviderID == node.Spec.ProviderID && !usesToken(node)
}

func usesToken(node kubeapi.Node) bool {
	declared := node.Dependencies()
	return declared.Server != "" && !declared.Identity
}

func keysOf(labels map[string]string, more string) string {
	keys := slices.AppendSeq(strings.Fields(more), maps.Keys(labels))
	slices.Sort(keys)
	return strings.Join(slices.Compact(keys), " ")
}

// recordOf returns a zero record if there is none.
func (c *controller) recordOf(ctx context.Context, name string) (r record, _ error) {
	if err := c.api.Get(ctx, recordsPath+"/"+name, &r); kubeapi.Code(err) != http.StatusNotFound {
		return r, err
	}
	return r, nil
}

// enrol records whose a name is, unless another master has done so since the old record was read.
func (c *controller) enrol(ctx context.Context, old record, vm cloud.VM, identity plan.Identity) error {
	data := recordData{vm.ID, vm.ProviderID, identity.Name, keysOf(identity.Labels, old.Data.Labels)}
	if err := c.save(ctx, vm.Name, old, data); err != nil {
		return fmt.Errorf("recording the VM: %w", err)
	}
	if data != old.Data {
		c.log.Info(fmt.Sprintf("admitted %s, the VM %s of %s", vm.Name, vm.ID, identity.Name))
	}
	return nil
}

func (c *controller) save(ctx context.Context, name string, old record, data recordData) error {
	if data == old.Data {
		return nil
	}
	_, err := c.api.WriteConfigMap(ctx, recordsPath, name, old.Metadata.ResourceVersion,
		map[string]string{kubeapi.RecordLabel: "vm"}, data)
	return err
}

// keepRecords deletes those whose VM is gone, and whose Node is gone too or is another's.
func (c *controller) keepRecords(
	ctx context.Context, nodes *kubeapi.Mirror[kubeapi.Node], records *kubeapi.Mirror[record],
) {
	for await.Sleep(ctx, sweepInterval) {
		registered, _ := nodes.View()
		recorded, _ := records.View()
		if registered == nil {
			continue
		}
		maps.DeleteFunc(recorded, func(name string, r record) bool { return r.fits(registered[name]) })
		each(ctx, recorded, func(ctx context.Context, name string, r record) {
			found := c.vms.find(ctx, r.Data.ProviderID)
			if found.Err == nil && !found.Is(r.ref()) { // should a new VM lose its record so, its agent asks again
				found.Err = c.api.Delete(ctx, recordsPath+"/"+name)
			}
			c.warn(ctx, "sweeping the records", found.Err)
		})
	}
}
