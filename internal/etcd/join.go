package etcd

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/etcd/database"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
	"nodeagent/internal/units"
)

// entrant is a master that has no data.
type entrant struct {
	connector
	log  *zap.Logger
	self string
	own  Blank
	// since is when it began to answer the others.
	since  time.Time
	course Course
}

// Enter waits until a blank master may start its etcd, and writes the permit
// for that, unless it is to Restore. Meanwhile it answers the other masters
// on etcd's peer port, so they need no further one.
func Enter(ctx context.Context, logger *zap.Logger, self string, own Blank) (Course, error) {
	c, err := asMember()
	if err != nil {
		return 0, err
	}
	own.Nonce, own.Members = rand.Text(), slices.Sorted(slices.Values(own.Members))
	e := &entrant{connector: c, log: logger, self: self, own: own}
	server, err := e.serve(ctx)
	if err != nil {
		return 0, err
	}
	defer server.Close()
	e.since = time.Now()
	err = await.Wait{Log: logger, What: "the other masters, to found or join etcd"}.Until(ctx, e.try)
	return e.course, err
}

// Ask returns what some masters say of their data.
func Ask(ctx context.Context, hosts []string) ([]Answer, error) {
	c, err := asMember()
	if err != nil {
		return nil, err
	}
	return c.askAll(ctx, hosts), nil
}

func (c connector) askAll(ctx context.Context, hosts []string) []Answer {
	answers := make([]Answer, len(hosts))
	var group sync.WaitGroup
	for i, host := range hosts {
		group.Go(func() { answers[i] = c.ask(ctx, host) })
	}
	group.Wait()
	return answers
}

func (e *entrant) serve(ctx context.Context) (*http.Server, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+plan.EtcdPeerPort)
	if err != nil {
		return nil, fmt.Errorf("answering the other masters: %w", err)
	}
	config := &tls.Config{
		Certificates: e.tls.Certificates, ClientCAs: e.tls.RootCAs, ClientAuth: tls.RequireAndVerifyClientCert,
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /members", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(e.own) // whoever gets no answer asks again
	})
	// etcd's peers knock here too, many times a second, and are not worth a line each.
	server := &http.Server{Handler: routes, ReadHeaderTimeout: askTimeout, ErrorLog: log.New(io.Discard, "", 0)}
	server.SetKeepAlivesEnabled(false)
	go server.Serve(tls.NewListener(listener, config)) //nolint:errcheck // it ends when it is closed
	return server, nil
}

func (e *entrant) try(ctx context.Context) error {
	// Another master may be about to restore, on the strength of what this one said before it had a snapshot.
	settled := time.Since(e.since) > askTimeout+time.Second
	answers := e.askAll(ctx, e.own.Members)
	course, err := Decide(e.self, e.own, answers)
	e.course = course
	switch {
	case err != nil:
		return await.NotYet("%w", err)
	case course == Restore && !settled:
		return await.NotYet("another master may have begun to restore")
	case course == Restore:
		return nil
	case course == Bootstrap:
		e.log.Info("every master answers, and none has lost data; founding etcd")
		var peers []string
		for _, host := range e.own.Members {
			peers = append(peers, plan.MemberName(host)+"="+plan.PeerURL(host))
		}
		return permit("new", peers)
	}
	return e.rejoin(ctx, answers)
}

// ask reads a member list from etcd's peer port, which works without a quorum.
func (c connector) ask(ctx context.Context, host string) Answer {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	a := Answer{Host: host}
	var body json.RawMessage
	a.Err = c.getPeer(ctx, plan.PeerURL(host)+"/members", &body)
	if a.Err != nil {
		return a
	}
	if strings.HasPrefix(string(body), "{") {
		a.Err = json.Unmarshal(body, &a.Blank)
		return a
	}
	a.Err = json.Unmarshal(body, &a.View)
	if len(a.View) == 0 {
		a.View, a.Err = nil, cmp.Or(a.Err, errors.New("its etcd is starting"))
		return a
	}
	// Ignore the error: a member that is not serving clients yet counts as never restored.
	_ = c.call(ctx, plan.ClientURL(host), func(client *clientv3.Client) error {
		reply, err := client.Get(ctx, database.RestoredKey, clientv3.WithSerializable())
		if err != nil || len(reply.Kvs) == 0 {
			return err
		}
		a.Restored = string(reply.Kvs[0].Value)
		reply, err = client.Get(ctx, database.HistoryKey, clientv3.WithSerializable())
		if err == nil && len(reply.Kvs) > 0 {
			a.History = database.Restores(database.HistoryKey, reply.Kvs[0].Value)
		}
		return err
	})
	return a
}

// rejoin adds this master as a learner through the first voting member that accepts it.
func (e *entrant) rejoin(ctx context.Context, answers []Answer) error {
	err := errors.New("no voting member of etcd answers")
	for _, a := range answers {
		if !a.isVoter() {
			continue
		}
		var peers []string
		peers, err = e.addLearner(ctx, plan.ClientURL(a.Host), plan.MemberName(e.self), plan.PeerURL(e.self))
		if err == nil {
			e.log.Info("this master has no data; joining etcd as a new member", zap.String("through", a.Host))
			return permit("existing", peers)
		}
		if errors.Is(err, errOtherLearner) {
			return err
		}
		err = fmt.Errorf("%s holds the cluster's data, but cannot take in a new member "+
			"without a majority of the masters: %w", a.Host, err)
	}
	return err
}

func permit(state string, peers []string) error {
	text := units.Environment(map[string]string{"ETCD_INITIAL_CLUSTER_STATE": state,
		"ETCD_INITIAL_CLUSTER": strings.Join(peers, ",")})
	if err := rootfs.FS("").WriteFile(plan.EtcdStartMarker, text, 0o600); err != nil {
		return await.Stop(err)
	}
	return nil
}
