package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// drainServer serves the Node n1 and its pods. Each evicted pod is replaced at once by one on the same node.
type drainServer struct {
	sync.Mutex
	node    string
	pods    []string
	evicted []string
}

func (s *drainServer) client(t *testing.T) *Client {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("/api/v1/nodes/n1", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, s.node) })
	mux.HandleFunc("GET /api/v1/pods", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"items": [%s]}`, strings.Join(s.pods, ","))
	})
	const eviction = "POST /api/v1/namespaces/default/pods/{name}/eviction"
	mux.HandleFunc(eviction, func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("name")
		s.evicted = append(s.evicted, name)
		for i := range s.pods {
			s.pods[i] = strings.ReplaceAll(s.pods[i], `"`+name+`"`, `"`+name+`-next"`)
		}
		w.WriteHeader(http.StatusCreated)
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.Lock()
		defer s.Unlock()
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return &Client{Node: state.Node{Name: "n1"}, own: kubeapi.Over(server.URL, server.Client().Transport)}
}

type object = map[string]any

func second(n int) time.Time { return time.Date(2026, 3, 1, 12, 0, n, 0, time.UTC) }

func encode(t *testing.T, o object) string {
	t.Helper()
	text, err := json.Marshal(o)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func managed(field string, at int) []object {
	return []object{{"manager": "kubectl", "time": second(at), "fieldsV1": object{"f:spec": object{field: object{}}}}}
}

// podAt returns a pod that was created and scheduled at two seconds. recorded is a field that its creator set.
func podAt(name string, created, scheduled int, recorded string, tolerations ...object) object {
	return object{
		"metadata": object{
			"name": name, "namespace": "default", "uid": name, "creationTimestamp": second(created),
			"managedFields": managed(recorded, created),
		},
		"spec":   object{"tolerations": tolerations},
		"status": object{"conditions": []object{{"type": "PodScheduled", "lastTransitionTime": second(scheduled)}}},
	}
}

func TestADrainEndsThoughItsPodsComeBack(t *testing.T) {
	s := &drainServer{node: `{"spec": {"unschedulable": true}}`, pods: []string{encode(t, podAt("op", 1, 1, ""))}}
	c := s.client(t)
	step := func() error {
		if err := c.Mark(t.Context(), func(m policy.Marks) policy.Marks { return m.Holding("upgrade") }); err != nil {
			t.Fatal(err)
		}
		return c.Evict(t.Context(), time.Time{})
	}
	if err := step(); err == nil {
		t.Error("the drain ended before it had seen the pod go")
	}
	if err := step(); err != nil || !slices.Equal(s.evicted, []string{"op"}) {
		t.Errorf("got %v after evicting %v, want a drain that ends after evicting op", err, s.evicted)
	}
	s.Lock()
	s.node = `{}`
	s.Unlock()
	if err := step(); err == nil || !slices.Contains(s.evicted, "op-next") {
		t.Errorf("got %v after evicting %v, want a new drain once someone has lifted the cordon", err, s.evicted)
	}
}

func TestPodsThatCameAfterTheCordonDoNotCount(t *testing.T) {
	all := object{"operator": "Exists", "effect": "NoSchedule"}
	s := &drainServer{}
	for _, pod := range []object{
		podAt("before", 1, 1, "", all), podAt("after", 11, 11, ""), podAt("was-pending", 1, 11, "", all),
		podAt("tolerates", 10, 10, "", all), podAt("pinned", 10, 10, "f:nodeName"),
		podAt("plain", 10, 10, "", object{"operator": "Exists", "effect": "NoExecute"}),
	} {
		s.pods = append(s.pods, encode(t, pod))
	}
	cordon := func(written, tainted int) object {
		return object{"metadata": object{"managedFields": managed("f:unschedulable", written)}, "spec": object{
			"unschedulable": true, "taints": []object{{"key": kubeapi.CordonTaint, "timeAdded": second(tainted)}},
		}}
	}
	for name, c := range map[string]struct {
		node object
		want string
	}{
		"the taint came late":    {cordon(10, 12), "before plain"},
		"the client wrote again": {cordon(30, 10), "before plain"},
		"no time is recorded":    {object{"spec": object{"unschedulable": true}}, "after plain"},
		"no cordon":              {object{}, "before after was-pending tolerates pinned plain"},
	} {
		d := (&drainServer{node: encode(t, c.node), pods: s.pods}).client(t).Drain(t.Context())
		if got := strings.ReplaceAll(strings.Join(d.Pods, " "), "default/", ""); got != c.want || d.Err != nil {
			t.Errorf("%s: got %q and %v, want %q", name, got, d.Err, c.want)
		}
	}
}
