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

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/etcd/database"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/units"
)

const askTimeout = 3 * time.Second

// entrant is a master that has no data.
type entrant struct {
	log    *zap.Logger
	client *kubeapi.Client
	self   string
	own    Blank
	// since is when it began to answer the others.
	since  time.Time
	course Course
}

// Enter waits until a blank master may start its etcd, and writes the permit
// for that, unless it is to Restore. Meanwhile it answers the other masters
// on etcd's peer port, so they need no further one.
func Enter(ctx context.Context, logger *zap.Logger, self string, own Blank) (Course, error) {
	client, err := open()
	if err != nil {
		return 0, err
	}
	defer client.Close()
	own.Nonce, own.Members = rand.Text(), slices.Sorted(slices.Values(own.Members))
	e := &entrant{log: logger, client: client, self: self, own: own}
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
	client, err := open()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return askAll(ctx, client, hosts), nil
}

func askAll(ctx context.Context, client *kubeapi.Client, hosts []string) []Answer {
	answers := make([]Answer, len(hosts))
	var group sync.WaitGroup
	for i, host := range hosts {
		group.Go(func() { answers[i] = ask(ctx, client, host) })
	}
	group.Wait()
	return answers
}

func (e *entrant) serve(ctx context.Context) (*http.Server, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+plan.EtcdPeerPort)
	if err != nil {
		return nil, fmt.Errorf("answering the other masters: %w", err)
	}
	own := e.client.TLS()
	config := &tls.Config{
		Certificates: own.Certificates, ClientCAs: own.RootCAs, ClientAuth: tls.RequireAndVerifyClientCert,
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
	answers := askAll(ctx, e.client, e.own.Members)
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
	for _, a := range answers {
		if a.View == nil {
			continue
		}
		err = e.rejoin(ctx, a.Host)
		if err == nil {
			return nil
		}
		err = fmt.Errorf("%s holds the cluster's data, but cannot take in a new member "+
			"without a majority of the masters: %w", a.Host, err)
	}
	return err
}

// ask reads a member list from etcd's peer port, which works without a quorum.
func ask(ctx context.Context, client *kubeapi.Client, host string) Answer {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	a := Answer{Host: host}
	var body json.RawMessage
	a.Err = client.Get(ctx, plan.PeerURL(host)+"/members", &body)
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
	var reply keyValues
	request := tree.Tree{"key": []byte(database.RestoredKey), "serializable": true}
	if client.Post(ctx, plan.ClientURL(host)+"/v3/kv/range", request, &reply) == nil && len(reply.Kvs) > 0 {
		a.Restored = string(reply.Kvs[0].Value)
		request["key"], reply = []byte(database.HistoryKey), keyValues{}
		if client.Post(ctx, plan.ClientURL(host)+"/v3/kv/range", request, &reply) == nil && len(reply.Kvs) > 0 {
			a.History = database.Restores(database.HistoryKey, reply.Kvs[0].Value)
		}
	}
	return a
}

// rejoin replaces this master's old member with a new one. The old one has
// voted and acknowledged writes that it no longer remembers, so it must not return.
func (e *entrant) rejoin(ctx context.Context, via string) error {
	call := func(verb string, request tree.Tree) ([]Member, error) {
		var reply struct{ Members []Member }
		err := e.client.Post(ctx, plan.ClientURL(via)+"/v3/cluster/member/"+verb, request, &reply)
		return reply.Members, err
	}
	isSelf := func(m Member) bool { return m.is(e.self) }
	members, err := call("list", tree.Tree{})
	if i := slices.IndexFunc(members, isSelf); i >= 0 && members[i].Name != "" {
		members, err = call("remove", tree.Tree{"ID": members[i].ID.String()})
	}
	if err == nil && !slices.ContainsFunc(members, isSelf) {
		members, err = call("add", tree.Tree{"peerURLs": []string{plan.PeerURL(e.self)}})
	}
	if err != nil {
		return err
	}
	e.log.Info("this master has no data; joining etcd as a new member", zap.String("through", via))
	var peers []string
	for _, m := range members {
		if isSelf(m) {
			m.Name = plan.MemberName(e.self)
		}
		for _, url := range m.PeerURLs {
			peers = append(peers, cmp.Or(m.Name, m.ID.String())+"="+url)
		}
	}
	return permit("existing", peers)
}

func permit(state string, peers []string) error {
	text := units.Environment(map[string]string{"ETCD_INITIAL_CLUSTER_STATE": state,
		"ETCD_INITIAL_CLUSTER": strings.Join(peers, ",")})
	if err := rootfs.FS("").WriteFile(plan.EtcdStartMarker, text, 0o600); err != nil {
		return await.Stop(err)
	}
	return nil
}
