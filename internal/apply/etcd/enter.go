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

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/master"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/sys/rootfs"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/units"
)

const askTimeout = 3 * time.Second

// entrant is a master that has no data.
type entrant struct {
	log    *zap.Logger
	client *kubeapi.Client
	self   string
	own    blank
}

// Enter waits until a blank master may start its etcd, as a founder or as a new
// member, and writes the permit for that. Meanwhile it answers the other
// masters on etcd's peer port, so they need no further one.
func Enter(ctx context.Context, logger *zap.Logger, self string, members []string) error {
	client, err := open()
	if err != nil {
		return err
	}
	defer client.Close()
	e := &entrant{logger, client, self, blank{rand.Text(), slices.Sorted(slices.Values(members))}}
	server, err := e.serve(ctx)
	if err != nil {
		return err
	}
	defer server.Close()
	return await.Wait{Log: logger, What: "the other masters, to found or join etcd"}.Until(ctx, e.try)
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
	answers := make([]answer, len(e.own.Members))
	var group sync.WaitGroup
	for i, host := range e.own.Members {
		group.Go(func() { answers[i] = e.ask(ctx, host) })
	}
	group.Wait()
	course, err := decide(e.self, e.own, answers)
	if err != nil {
		return await.NotYet("%w", err)
	}
	if course == found {
		e.log.Info("every master answers, and none has lost data; founding etcd")
		var peers []string
		for _, host := range e.own.Members {
			peers = append(peers, master.MemberName(host)+"="+master.PeerURL(host))
		}
		return permit("new", peers)
	}
	for _, a := range answers {
		if a.view == nil {
			continue
		}
		err = e.rejoin(ctx, a.host)
		if err == nil {
			return nil
		}
		err = fmt.Errorf("%s holds the cluster's data, but cannot take in a new member "+
			"without a majority of the masters: %w", a.host, err)
	}
	return err
}

// ask reads a member list from etcd's peer port, which works without a quorum.
func (e *entrant) ask(ctx context.Context, host string) answer {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	a := answer{host: host}
	var body json.RawMessage
	a.err = e.client.Get(ctx, master.PeerURL(host)+"/members", &body)
	if a.err != nil {
		return a
	}
	if strings.HasPrefix(string(body), "{") {
		a.err = json.Unmarshal(body, &a.blank)
		return a
	}
	a.err = json.Unmarshal(body, &a.view)
	if len(a.view) == 0 {
		a.view, a.err = nil, cmp.Or(a.err, errors.New("its etcd is starting"))
	}
	return a
}

// rejoin replaces this master's old member with a new one. The old one has
// voted and acknowledged writes that it no longer remembers, so it must not return.
func (e *entrant) rejoin(ctx context.Context, via string) error {
	call := func(verb string, request tree.Tree) ([]member, error) {
		var reply struct{ Members []member }
		err := e.client.Post(ctx, master.ClientURL(via)+"/v3/cluster/member/"+verb, request, &reply)
		return reply.Members, err
	}
	isSelf := func(m member) bool { return m.is(e.self) }
	members, err := call("list", tree.Tree{})
	if i := slices.IndexFunc(members, isSelf); i >= 0 && members[i].Name != "" {
		members, err = call("remove", tree.Tree{"ID": members[i].ID.String()})
	}
	if err == nil && !slices.ContainsFunc(members, isSelf) {
		members, err = call("add", tree.Tree{"peerURLs": []string{master.PeerURL(e.self)}})
	}
	if err != nil {
		return err
	}
	e.log.Info("this master has no data; joining etcd as a new member", zap.String("through", via))
	var peers []string
	for _, m := range members {
		if isSelf(m) {
			m.Name = master.MemberName(e.self)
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
	if err := rootfs.FS("").WriteFile(master.EtcdPermit, text, 0o600); err != nil {
		return await.Stop(err)
	}
	return nil
}
