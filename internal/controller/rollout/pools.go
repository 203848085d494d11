package rollout

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"nodeagent/internal/controller/rounds"
	"nodeagent/internal/kube/records"
	planner "nodeagent/internal/rollout"
)

// poolStore holds the pools' records between rounds. The slots' timers exist only in these copies.
type poolStore struct {
	client coreclient.ConfigMapInterface
	pools  map[string]*storedPool
	// stale says that the stored records may have changed since they were read.
	stale bool
}

type storedPool struct {
	record *planner.Pool
	// stored is the ConfigMap as it was last read or written. It is empty for a new pool.
	stored *corev1.ConfigMap
}

func newPoolStore(client coreclient.ConfigMapInterface) *poolStore {
	return &poolStore{client: client, stale: true}
}

// markStale makes the next refresh compare the copies with the stored records.
func (s *poolStore) markStale() { s.stale = true }

// forget drops the copies, and with them the timers.
func (s *poolStore) forget() { s.pools, s.stale = nil, true }

// refresh replaces the copies of records that someone else has written. The other copies keep their timers.
func (s *poolStore) refresh(ctx context.Context) error {
	if !s.stale {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, rounds.WorkTimeout)
	defer cancel()
	list, err := s.client.List(ctx, metav1.ListOptions{LabelSelector: records.PoolSelector})
	if err != nil {
		return fmt.Errorf("reading the pools' records: %w", err)
	}
	pools := map[string]*storedPool{}
	for _, m := range list.Items {
		name := records.PoolName(&m)
		if known := s.pools[name]; known != nil && known.stored.ResourceVersion == m.ResourceVersion {
			pools[name] = known
		} else {
			pools[name] = &storedPool{record: records.Pool(&m), stored: &m}
		}
	}
	s.pools, s.stale = pools, false
	return nil
}

// ensure adds a pool with an initial record, unless the pool has one.
func (s *poolStore) ensure(name string, initial *planner.Pool) {
	if s.pools[name] == nil {
		s.pools[name] = &storedPool{record: initial, stored: &corev1.ConfigMap{}}
	}
}

func (s *poolStore) records() map[string]*planner.Pool {
	all := make(map[string]*planner.Pool, len(s.pools))
	for name, p := range s.pools {
		all[name] = p.record
	}
	return all
}

// anyActive reports whether any node has a slot or waits for one.
func (s *poolStore) anyActive() bool {
	for _, p := range s.pools {
		if len(p.record.Slots) > 0 || p.record.Blocked != "" {
			return true
		}
	}
	return false
}

// save writes a pool's record, and returns the one that it replaced. It returns nil if nothing had changed.
// It fails if someone else has written the record since it was read.
func (s *poolStore) save(ctx context.Context, name string) (before *planner.Pool, err error) {
	p := s.pools[name]
	m := records.PoolConfigMap(name, p.record, p.stored.ResourceVersion)
	if maps.Equal(m.Data, p.stored.Data) {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, rounds.WorkTimeout)
	defer cancel()
	if m.ResourceVersion == "" {
		m, err = s.client.Create(ctx, m, metav1.CreateOptions{})
	} else {
		m, err = s.client.Update(ctx, m, metav1.UpdateOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("writing the record of the pool %s: %w", name, err)
	}
	before, p.stored = records.Pool(p.stored), m
	return before, nil
}

func (s *poolStore) delete(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, rounds.WorkTimeout)
	defer cancel()
	err := s.client.Delete(ctx, records.PoolConfigMapName(name), metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting the record of the pool %s: %w", name, err)
	}
	delete(s.pools, name)
	return nil
}
