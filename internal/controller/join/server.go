// Package join admits nodes by their cloud identity. Every master serves it, whichever is the leader.
// It asks the cloud about the caller, records the VM, deletes what an earlier VM of that name left in the cluster,
// and has the controller manager sign the kubelet's certificate.
package join

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"

	"nodeagent/internal/cloud"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/controller/events"
	"nodeagent/internal/controller/rounds"
	"nodeagent/internal/controller/vmrecord"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/plan"
)

// queueTimeout is short enough that a request which has waited this long can still be finished.
const queueTimeout = 2 * time.Second

// reasonOutage is the metric's reason for a request that failed because the cloud or the API server did.
const reasonOutage = "Outage"

// results are the values of the metric's result label.
var results = map[int]string{
	http.StatusOK: "accepted", http.StatusBadRequest: "invalid", http.StatusForbidden: "refused",
	http.StatusTooManyRequests: "throttled", http.StatusServiceUnavailable: "delayed",
}

// Config is what a Server needs.
type Config struct {
	API      *client.Client
	Settings plan.Controller
	// Attest checks that an attestation was made for a binding, and returns who made it.
	Attest func(ctx context.Context, attestation []byte, binding string) (cloud.Caller, error)
	FindVM func(ctx context.Context, providerID string) cloud.Found
	// Ready reports whether the API server accepts the controller's requests.
	Ready   func() bool
	Events  *events.Recorder
	Metrics prometheus.Registerer
	Log     *zap.Logger
}

// Server answers nodes that ask to join.
type Server struct {
	config Config
	store  vmrecord.Store
	limits *limits
	joins  *prometheus.CounterVec
}

// New returns a Server, and registers its metric.
func New(config Config) *Server {
	return &Server{
		config: config, store: vmrecord.NewStore(config.API), limits: newLimits(),
		joins: promauto.With(config.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "nodeagent_controller_joins_total", Help: "Requests to the join service.",
		}, []string{"result", "reason"}),
	}
}

// Handler serves the join port, which anyone on the network can reach.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !s.config.Ready() {
			failure(http.StatusServiceUnavailable, "", "its API server is not ready for it").write(w)
		}
	})
	mux.HandleFunc("POST "+bootstrap.Path, func(w http.ResponseWriter, r *http.Request) {
		address, _, _ := net.SplitHostPort(r.RemoteAddr) // always a TCP address
		r.Body = http.MaxBytesReader(w, r.Body, bootstrap.MaxSize)
		node, answer := s.serve(r, address)
		s.joins.WithLabelValues(results[answer.status], answer.reason).Inc()
		s.config.Log.Debug("answered a request to join", zap.String("node", node), zap.String("from", address),
			zap.String("result", results[answer.status]), zap.String("reason", answer.reason))
		answer.write(w)
	})
	return mux
}

type response struct {
	status int
	// reason is one of a fixed set of words.
	reason string
	body   bootstrap.Answer
}

func failure(status int, reason, message string) response {
	return response{status, reason, bootstrap.Answer{Message: message}}
}

func (r response) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Connection", "close")
	w.WriteHeader(r.status)
	_ = json.NewEncoder(w).Encode(r.body) // a node that gets no answer asks again
}

// serve reads a request, and answers it if the limits allow. node is empty if the request was not read.
func (s *Server) serve(r *http.Request, address string) (node string, _ response) {
	if reason, message := s.limits.reject(address); reason != "" {
		return "", failure(http.StatusTooManyRequests, reason, message)
	}
	var (
		envelope bootstrap.Envelope
		request  bootstrap.Request
	)
	if json.NewDecoder(r.Body).Decode(&envelope) != nil || json.Unmarshal(envelope.Request, &request) != nil ||
		!kube.IsDNSName(request.Name) {
		s.limits.countInvalid(address)
		return "", failure(http.StatusBadRequest, "Malformed", "this is not a request to join, or it is over 16 KiB")
	}
	ctx, cancel := context.WithTimeout(r.Context(), rounds.WorkTimeout)
	defer cancel()
	select {
	case s.limits.inFlight <- struct{}{}:
		defer func() { <-s.limits.inFlight }()
		return request.Name, s.answer(ctx, address, envelope, request)
	case <-time.After(queueTimeout):
		return request.Name, failure(http.StatusTooManyRequests, "Busy", "many VMs are joining; the node tries again")
	}
}

func (s *Server) answer(ctx context.Context, address string, e bootstrap.Envelope, r bootstrap.Request) response {
	answer := response{status: http.StatusOK, reason: "Joined"}
	caller, err := s.identify(ctx, e, r)
	switch {
	case err != nil:
		s.limits.countUnattested(address, err)
	case !s.limits.perVM.Of(caller.ID).Allow():
		return failure(http.StatusTooManyRequests, "TooOften", "this VM asks too often; the node tries again")
	case r.Pool != "":
		answer.reason = "PoolQuery"
		answer.body.Pool, err = s.poolOf(ctx, caller, r.Pool)
	default:
		if r.DryRun {
			answer.reason = "DryRun"
		}
		answer.body.Certificate, err = s.admit(ctx, caller, r)
	}
	if err == nil {
		return answer
	}
	s.config.Events.RecordFailure("Join", r.Name, err)
	if refusal, ok := errors.AsType[*cloud.Refusal](err); ok {
		return failure(http.StatusForbidden, refusal.Reason, err.Error())
	}
	return failure(http.StatusServiceUnavailable, reasonOutage, err.Error())
}

// identify returns the VM that made a request.
func (s *Server) identify(ctx context.Context, e bootstrap.Envelope, r bootstrap.Request) (cloud.Caller, error) {
	if !slices.Contains(r.Authorities, s.config.Settings.Authority) {
		return cloud.Caller{}, cloud.Refuse(cloud.OtherCluster,
			"the attestation was made for another cluster; give the node this cluster's CA_CERT")
	}
	return s.config.Attest(ctx, e.Attestation, e.Binding())
}
