// Package controller is the process on each master that admits nodes by their cloud identity, labels their Nodes,
// approves kubelets' serving certificates, and gives turns. Every master admits. The holder of a Lease does the rest.
// It asks its own API server and the cloud's API, and touches no file.
package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/api"
	"nodeagent/internal/cloud"
	"nodeagent/internal/cloud/providers"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/metadata"
	instance "nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/service"
	"nodeagent/internal/plan"
)

// workTime is within the time that a node waits for an answer.
const workTime = 8 * time.Second

type controller struct {
	plan.Controller
	log *zap.Logger
	api *kubeapi.Client
	// attest and vms are nil on a cloud that cannot be asked.
	attest func(ctx context.Context, evidence []byte, binding string) (cloud.Caller, error)
	vms    *finder

	limits limits
	events events
	// ready says that the API server answers, and has given the controller its rights.
	ready atomic.Bool
}

// Run works until ctx ends. read gives the files that systemd has handed over.
func Run(ctx context.Context, log *zap.Logger, read kubeapi.Files) error {
	c, err := open(log, read)
	if err != nil {
		return err
	}
	defer c.api.Close()
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if c.vms != nil {
		background.Go(func() { c.vms.run(ctx) })
	}
	background.Go(func() { c.campaign(ctx, c.lead) })
	return c.serve(ctx)
}

func open(log *zap.Logger, read kubeapi.Files) (*controller, error) {
	c := &controller{log: log, limits: newLimits()}
	text, err := read(plan.ControllerConfigName)
	if err == nil {
		err = json.Unmarshal(text, &c.Controller)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the controller's settings: %w", err)
	}
	c.api, err = kubeapi.New(read, kubeconfig.Config{
		Server: c.Server, CAFile: plan.ControllerBundleName,
		CertFile: plan.ControllerPairName + ".crt", KeyFile: plan.ControllerPairName + ".key",
	})
	if err != nil {
		return nil, err
	}
	// Many requests at once then share one connection.
	c.api.Through(
		&http.Transport{TLSClientConfig: c.api.TLS().Clone(), ForceAttemptHTTP2: true, DisableCompression: true})
	if c.Cloud == "" {
		return c, nil
	}
	endpoint := instance.Endpoint{Address: c.Metadata, URL: c.MetadataURL}
	identity := metadata.At(instance.Name(c.Cloud), endpoint, "").Identity()
	if identity == nil {
		return nil, fmt.Errorf("on %s a VM cannot prove its identity", c.Cloud)
	}
	c.use(identity, &http.Transport{
		Proxy: http.ProxyFromEnvironment, MaxConnsPerHost: 64, MaxIdleConnsPerHost: 64,
		IdleConnTimeout: 15 * time.Second,
	})
	return c, nil
}

// use has the controller ask a cloud through a transport.
func (c *controller) use(identity service.Identity, transport http.RoundTripper) {
	client := cloud.NewClient(transport)
	client.Timeout = workTime - 2*time.Second // so that a node hears what is down
	apis := providers.Open(identity, client)
	c.attest, c.vms = apis.Attestor.Verify, newFinder(apis.Instances.Batch(), apis.Instances.Find)
}

// lead does what one master does for all, until ctx ends.
func (c *controller) lead(ctx context.Context) {
	var all sync.WaitGroup
	defer all.Wait()
	nodes := mirror(ctx, c, &all, kubeapi.Nodes, nil,
		func(n kubeapi.Node) string { return n.Metadata.Name })
	if len(c.Identities) > 0 {
		records := mirror(ctx, c, &all, recordsPath, onlyRecords(),
			func(r record) string { return r.Metadata.Name })
		all.Go(func() { c.keepLabels(ctx, nodes, records) })
		all.Go(func() { c.keepRecords(ctx, nodes, records) })
	}
	if c.GivesTurns {
		controls := mirror(ctx, c, &all, kubeapi.SystemMaps, kubeapi.Named(api.ControlsName),
			func(m kubeapi.ConfigMap) string { return m.Metadata.Name })
		all.Go(func() { c.giveTurns(ctx, nodes, controls) })
	}
	if c.SignsServing {
		requests := mirror(ctx, c, &all, kubeapi.CSRs, kubeapi.ServingRequests(),
			func(r kubeapi.CSR) string { return r.Metadata.Name })
		all.Go(func() { c.answerRequests(ctx, nodes, requests) })
		all.Go(func() { c.awaitKubelets(ctx, nodes) })
	}
}

// mirror has a collection followed until ctx ends.
func mirror[T any](
	ctx context.Context, c *controller, all *sync.WaitGroup, path string, query url.Values, name func(T) string,
) *kubeapi.Mirror[T] {
	m := kubeapi.NewMirror(name)
	all.Go(func() { m.Follow(ctx, c.api, path, query, func(err error) { c.warn(ctx, "following "+path, err) }) })
	return m
}

// warn logs a failure that will be tried again.
func (c *controller) warn(ctx context.Context, doing string, err error) {
	if err != nil && ctx.Err() == nil && c.events.due("log "+doing) {
		c.log.Warn(doing + ": " + err.Error())
	}
}
