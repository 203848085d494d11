package fakeapi_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"nodeagent/test/fakeapi"
)

func config(server fakeapi.Server) *rest.Config {
	return &rest.Config{Host: "https://apiserver.test", Transport: server, UserAgent: "tester/v1", QPS: -1}
}

func start() (*fakeapi.Store, *coreclient.CoreV1Client) {
	store := fakeapi.NewStore()
	return store, coreclient.NewForConfigOrDie(config(fakeapi.Server{Store: store}))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func second[T any](_ T, err error) error { return err }

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func node(name, pool string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pool": pool}}}
}

func TestBadRequestsAreRefusedWithAReason(t *testing.T) {
	_, core := start()
	ctx, nodes := t.Context(), core.Nodes()
	stale := must(nodes.Create(ctx, node("a", "x"), metav1.CreateOptions{}))
	same := must(nodes.Update(ctx, stale, metav1.UpdateOptions{}))
	equal(t, "the version after an update that changes nothing", same.ResourceVersion, stale.ResourceVersion)
	must(nodes.Update(ctx, node("a", "y"), metav1.UpdateOptions{}))
	stalePatch := fmt.Appendf(nil, `{"metadata": {"resourceVersion": %q}}`, stale.ResourceVersion)
	orphan := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}
	for i, c := range []struct {
		err  error
		want metav1.StatusReason
	}{
		{second(nodes.Create(ctx, node("a", "x"), metav1.CreateOptions{})), "AlreadyExists"},
		{second(nodes.Create(ctx, node("b", "not valid"), metav1.CreateOptions{})), "Invalid"},
		{second(nodes.Update(ctx, stale, metav1.UpdateOptions{})), "Conflict"},
		{second(nodes.Patch(ctx, "a", types.MergePatchType, stalePatch, metav1.PatchOptions{})), "Conflict"},
		{nodes.Delete(ctx, "a", *metav1.NewPreconditionDeleteOptions("another")), "Conflict"},
		{second(nodes.Get(ctx, "b", metav1.GetOptions{})), "NotFound"},
		{second(core.ConfigMaps("absent").Create(ctx, orphan, metav1.CreateOptions{})), "NotFound"},
		{second(nodes.List(ctx, metav1.ListOptions{FieldSelector: "spec.colour=red"})), "BadRequest"},
	} {
		equal(t, fmt.Sprint("request ", i), apierrors.ReasonForError(c.err), c.want)
	}
}

func TestListsSelectAndPage(t *testing.T) {
	store, core := start()
	for _, n := range []*corev1.Node{node("d", "x"), node("c", "x"), node("b", "y"), node("a", "x")} {
		store.Put("test", n)
	}
	var pages []string
	for o := (metav1.ListOptions{LabelSelector: "pool=x", Limit: 2}); len(pages) == 0 || o.Continue != ""; {
		page, names := must(core.Nodes().List(t.Context(), o)), ""
		for _, n := range page.Items {
			names += n.Name
		}
		pages, o.Continue = append(pages, names), page.Continue
	}
	equal(t, "the pages", pages, "[ac d]")
}

func TestWatchesResumeFollowSelectorsAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, core := start()
		options := metav1.ListOptions{
			LabelSelector: "pool=x", ResourceVersion: fmt.Sprint(store.Revision()), TimeoutSeconds: new(int64(60)),
		}
		events := func(w watch.Interface, err error) (all []watch.EventType) {
			for e := range must(w, err).ResultChan() {
				all = append(all, e.Type)
			}
			return all
		}
		store.Put("test", node("a", "x"))
		time.AfterFunc(time.Second, func() {
			store.Put("test", node("b", "y"))
			store.Put("test", node("a", "y"))
			store.Put("test", node("b", "x"))
			store.Put("other", &corev1.Node{ObjectMeta: node("b", "x").ObjectMeta, Spec: corev1.NodeSpec{PodCIDR: "r"}})
			store.Remove(node("b", ""))
		})
		equal(t, "the events", events(core.Nodes().Watch(t.Context(), options)),
			"[ADDED DELETED ADDED MODIFIED DELETED]")

		restored := &fakeapi.Store{}
		equal(t, "the restore", json.Unmarshal(must(json.Marshal(store)), restored), nil)
		equal(t, "the restored Node", fakeapi.Get[*corev1.Node](restored, "", "a").Labels, "map[pool:y]")
		nodes := coreclient.NewForConfigOrDie(config(fakeapi.Server{Store: restored})).Nodes()
		equal(t, "the events from before a restore", events(nodes.Watch(t.Context(), options)), "[ERROR]")
		options.SendInitialEvents, options.LabelSelector = new(true), ""
		equal(t, "a streamed list", events(nodes.Watch(t.Context(), options)), "[ADDED BOOKMARK]")
	})
}

func TestPatchesKeepSpecAndStatusApartAndRecordOwners(t *testing.T) {
	store, core := start()
	n := node("a", "x")
	n.Status.Conditions = []corev1.NodeCondition{{Type: "Ready"}}
	store.Put("kubelet", n)
	patch := func(kind types.PatchType, subresource ...string) *corev1.Node {
		const body = `{"spec": {"unschedulable": true}, "status": {"conditions": [{"type": "Other"}]}}`
		return must(core.Nodes().Patch(t.Context(), "a", kind, []byte(body), metav1.PatchOptions{}, subresource...))
	}
	n = patch(types.StrategicMergePatchType, "status")
	equal(t, "after a patch of the status", []any{len(n.Status.Conditions), n.Spec.Unschedulable}, "[2 false]")
	n = patch(types.MergePatchType)
	equal(t, "after a patch of the Node", []any{len(n.Status.Conditions), n.Spec.Unschedulable}, "[2 true]")
	var owners []string
	for _, f := range n.ManagedFields {
		if strings.Contains(f.FieldsV1.String(), "f:unschedulable") {
			owners = append(owners, f.Manager)
		}
	}
	equal(t, "the owners of the cordon", owners, "[tester]")
}

func TestApplyRemovesItsOwnFieldsAndConflictsWithOthers(t *testing.T) {
	store, core := start()
	apply := func(manager, rest string, force bool) error {
		body := []byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, " + rest + "}")
		return second(core.ConfigMaps("default").Patch(t.Context(), "m", types.ApplyYAMLPatchType, body,
			metav1.PatchOptions{FieldManager: manager, Force: &force}))
	}
	equal(t, "the first", apply("one", "data: {a: x, b: x, c: x}", false), nil)
	equal(t, "a conflict", apierrors.IsConflict(apply("two", "data: {b: z}", false)), true)
	equal(t, "by force", apply("two", "data: {b: z}", true), nil)
	equal(t, "fewer fields", apply("one", "data: {a: x}", false), nil)
	equal(t, "an unknown field", apierrors.IsBadRequest(apply("one", "date: {a: x}", false)), true)
	equal(t, "the data", fakeapi.Get[*corev1.ConfigMap](store, "default", "m").Data, "map[a:x b:z]")
}

func TestEvictionsUseUpTheBudget(t *testing.T) {
	store, core := start()
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "all"}}
	budget.Spec.Selector, budget.Status.DisruptionsAllowed = &metav1.LabelSelector{}, 1
	store.Put("test", budget)
	evict := func(name string) []any {
		meta := metav1.ObjectMeta{Namespace: "default", Name: name}
		store.Put("test", &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: "a"}})
		err := core.Pods("default").EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: meta})
		pod := fakeapi.Get[*corev1.Pod](store, "default", name)
		return []any{apierrors.ReasonForError(err), pod.DeletionTimestamp != nil}
	}
	equal(t, "the first", evict("first"), "[ true]")
	equal(t, "the second", evict("second"), "[TooManyRequests false]")
}

func TestDiscoveryVersionAndDate(t *testing.T) {
	epoch := func() time.Time { return time.Unix(0, 0) }
	server := fakeapi.Server{Store: fakeapi.NewStore(), Version: "v1.31.7", Now: epoch}
	client := discovery.NewDiscoveryClientForConfigOrDie(config(server))
	equal(t, "the version", must(client.ServerVersion()).GitVersion, "v1.31.7")
	equal(t, "the resources", strings.Contains(fmt.Sprint(must(client.ServerPreferredResources())), "daemonsets"), true)
	resp, err := server.RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodGet, "/absent", nil)))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	equal(t, "an unknown path", []any{resp.StatusCode, resp.Header.Get("Date")}, "[404 Thu, 01 Jan 1970 00:00:00 GMT]")
}

func TestRolesAllowOnlyWhatTheyName(t *testing.T) {
	store, meta := fakeapi.NewStore(), metav1.ObjectMeta{Namespace: "default", Name: "read"}
	store.Put("test", &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"pods"}, ResourceNames: []string{"a"}},
	}})
	store.Put("test", &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "read"},
		Subjects: []rbacv1.Subject{{Kind: "Group", Name: "readers"}},
	})
	reader := fakeapi.User{Name: "ann", Groups: []string{"readers"}}
	allowed := fakeapi.Request{Verb: "get", Resource: "pods", Namespace: "default", Name: "a"}
	equal(t, "a reader", store.Allows(reader, allowed), true)
	equal(t, "another user", store.Allows(fakeapi.User{Name: "readers"}, allowed), false)
	for _, change := range []func(*fakeapi.Request){
		func(r *fakeapi.Request) { r.Verb = "delete" }, func(r *fakeapi.Request) { r.Name = "b" },
		func(r *fakeapi.Request) { r.Group = "apps" }, func(r *fakeapi.Request) { r.Subresource = "eviction" },
		func(r *fakeapi.Request) { r.Namespace = "kube-system" },
	} {
		other := allowed
		change(&other)
		equal(t, fmt.Sprint(other), store.Allows(reader, other), false)
	}
}
