package vmrecord_test

import (
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"nodeagent/internal/controller/vmrecord"
	"nodeagent/test/controllertest"
)

func TestTheStoredFormatIsStable(t *testing.T) {
	record := vmrecord.Record{Instance: "i", ProviderID: "p", Identity: "who", LabelKeys: "a b", Version: "7"}
	m := record.ConfigMap("node")
	const want = "nodeagent-system map[nodeagent/record:vm] map[identity:who instance:i labels:a b providerID:p]"
	if got := fmt.Sprintf("%s %v %v", m.Namespace, m.Labels, m.Data); got != want || vmrecord.From(m) != record {
		t.Errorf("it is stored as %s, and read as %+v", got, vmrecord.From(m))
	}
}

func TestARecordThatHasChangedIsNeitherReplacedNorDeleted(t *testing.T) {
	cluster := controllertest.New(t)
	store := vmrecord.NewStore(cluster.API)
	controllertest.Must(t, store.Save(t.Context(), "node", vmrecord.Record{Instance: "first"}))
	stale, err := store.Get(t.Context(), "node")
	controllertest.Must(t, err)
	cluster.Add(vmrecord.Record{Instance: "second"}.ConfigMap("node"))
	if err := store.Save(t.Context(), "node", stale); !apierrors.IsConflict(err) {
		t.Errorf("saving: %v", err)
	}
	if err := store.Delete(t.Context(), "node", stale); !apierrors.IsConflict(err) {
		t.Errorf("deleting: %v", err)
	}
}
