package controller

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"

	"nodeagent/internal/cloud"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/plan"
)

const (
	maxConnections = 512
	readTime       = 5 * time.Second
	// queueTime leaves a request that has waited its time enough to be seen through.
	queueTime = 2 * time.Second
)

// serve answers nodes and probes until ctx ends.
func (c *controller) serve(ctx context.Context) error {
	servers, ctx := errgroup.WithContext(ctx)
	// A master's health depends neither on the cloud, nor on the rights that its agent gives the controller
	// later, nor on a port that anyone can keep busy.
	alive := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	servers.Go(func() error {
		return listen(ctx, net.JoinHostPort(plan.Loopback, plan.ControllerHealthPort), alive, nil)
	})
	if len(c.Identities) > 0 {
		config := &tls.Config{Certificates: c.api.TLS().Certificates, MinVersion: tls.VersionTLS12}
		servers.Go(func() error { return listen(ctx, ":"+plan.JoinPort, c.handler(), config) })
	}
	return servers.Wait()
}

func listen(ctx context.Context, address string, handler http.Handler, secure *tls.Config) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	if secure != nil {
		listener = tls.NewListener(netutil.LimitListener(listener, maxConnections), secure)
	}
	server := &http.Server{
		Handler: handler, MaxHeaderBytes: 4 << 10,
		ReadTimeout: readTime, WriteTimeout: readTime + 2*workTime, IdleTimeout: 2 * time.Second,
		ErrorLog: log.New(io.Discard, "", 0), // or anyone could fill the journal with failed handshakes
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	err = server.Serve(listener)
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func (c *controller) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !c.ready.Load() {
			reply(w, http.StatusServiceUnavailable, bootstrap.Answer{Message: "its API server is not ready for it"})
		}
	})
	mux.HandleFunc("POST "+bootstrap.Path, c.serveJoin)
	return mux
}

func reply(w http.ResponseWriter, status int, answer bootstrap.Answer) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Connection", "close")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer) // then the node asks again
}

func (c *controller) serveJoin(w http.ResponseWriter, r *http.Request) {
	address, _, _ := net.SplitHostPort(r.RemoteAddr) // it is a TCP address
	if why := c.limits.turnAway(address); why != "" {
		reply(w, http.StatusTooManyRequests, bootstrap.Answer{Message: why})
		return
	}
	var (
		envelope bootstrap.Envelope
		request  bootstrap.Request
	)
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, bootstrap.MaxSize)).Decode(&envelope) != nil ||
		json.Unmarshal(envelope.Request, &request) != nil || !kube.IsDNSName(request.Name) {
		c.limits.countJunk(address)
		reply(w, http.StatusBadRequest, bootstrap.Answer{Message: "this is no request to join, or is over 16 KiB"})
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), workTime)
	defer cancel()
	select {
	case c.limits.working <- struct{}{}:
		defer func() { <-c.limits.working }()
	case <-time.After(queueTime):
		reply(w, http.StatusTooManyRequests, bootstrap.Answer{Message: "many VMs are joining; the node tries again"})
		return
	}
	var answer bootstrap.Answer
	caller, err := c.identify(ctx, envelope, request)
	switch {
	case err != nil:
		c.limits.countUnproven(address, err)
	case !c.limits.asksOf.of(caller.ID).Allow():
		reply(w, http.StatusTooManyRequests, bootstrap.Answer{Message: "this VM asks too often; the node tries again"})
		return
	case request.Pool != "":
		answer.Pool, err = c.advise(ctx, caller, request.Pool)
	default:
		answer.Certificate, err = c.admit(ctx, caller, request)
	}
	if err == nil {
		reply(w, http.StatusOK, answer)
		return
	}
	c.report(ctx, "Join", request.Name, err)
	status := http.StatusServiceUnavailable
	if errors.As(err, new(*cloud.Refusal)) {
		status = http.StatusForbidden
	}
	reply(w, status, bootstrap.Answer{Message: err.Error()})
}

// identify says whose a request is.
func (c *controller) identify(ctx context.Context, e bootstrap.Envelope, r bootstrap.Request) (cloud.Caller, error) {
	if !slices.Contains(r.Authorities, c.Authority) {
		return cloud.Caller{}, cloud.Refuse(cloud.OtherCluster,
			"the evidence was made for another cluster; give the node this one's CA_CERT")
	}
	return c.attest(ctx, e.Attestation, e.Binding())
}
