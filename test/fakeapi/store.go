package fakeapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// historyLength is the least number of changes to a resource from which a watch can resume.
const historyLength = 100

// Store holds the objects of one cluster, as etcd does. Several Servers may share one.
type Store struct {
	mu       sync.Mutex
	revision int64
	tables   map[*resource]*table
}

// table holds the objects of one resource.
type table struct {
	entries map[key]*entry
	// history has every change after the revision compacted.
	history   []change
	compacted int64
	watches   map[*watcher]bool
}

type key struct{ namespace, name string }

// entry is one version of an object. Its object is never modified.
type entry struct {
	object Object
	json   json.RawMessage
	// applied is the last server-side apply that gave this version, so that a repeat costs nothing.
	applied string
}

// change has no old entry if the object was created. If it was deleted, next is its last state.
type change struct {
	revision  int64
	old, next *entry
	deleted   bool
}

// NewStore returns a store that holds only the namespaces of a new cluster.
func NewStore() *Store {
	s := &Store{}
	s.reset(0)
	for _, name := range []string{"default", "kube-system", "kube-public", "kube-node-lease"} {
		s.Put("kube-apiserver", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	return s
}

func (s *Store) reset(revision int64) {
	s.revision, s.tables = revision, map[*resource]*table{}
	for _, r := range resources {
		s.tables[r] = &table{entries: map[key]*entry{}, compacted: revision, watches: map[*watcher]bool{}}
	}
}

func (s *Store) lock() func() {
	s.mu.Lock()
	return s.mu.Unlock
}

func keyOf(object Object) key { return key{object.GetNamespace(), object.GetName()} }

func (k key) compare(other key) int {
	return cmp.Or(cmp.Compare(k.namespace, other.namespace), cmp.Compare(k.name, other.name))
}

func newEntry(object Object) *entry { return &entry{object: object, json: encode(object)} }

func encode(value any) []byte {
	text, err := json.Marshal(value)
	must(err)
	return text
}

// Copy returns a deep copy of an object, which the caller may modify.
func Copy[T Object](object T) T {
	copied, _ := object.DeepCopyObject().(T)
	return copied
}

// commit stores or deletes an object at a new revision, and tells the watches.
func (s *Store) commit(r *resource, object Object, deleted bool) *entry {
	s.revision++
	object.SetResourceVersion(strconv.FormatInt(s.revision, 10))
	t, k := s.tables[r], keyOf(object)
	c := change{s.revision, t.entries[k], newEntry(object), deleted}
	t.entries[k] = c.next
	if deleted {
		delete(t.entries, k)
	}
	if t.history = append(t.history, c); len(t.history) > 2*historyLength {
		t.compacted = t.history[historyLength-1].revision
		t.history = slices.Delete(t.history, 0, historyLength)
	}
	for w := range t.watches {
		w.see(c)
	}
	return c.next
}

// selected returns the entries that match, in the order of their keys.
func (t *table) selected(match func(Object) bool) (entries []*entry) {
	for _, e := range t.entries {
		if match(e.object) {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, func(a, b *entry) int { return keyOf(a.object).compare(keyOf(b.object)) })
	return entries
}

// Get returns an object, or nil if there is none. The caller must not modify it.
func Get[T Object](s *Store, namespace, name string) T {
	defer s.lock()()
	return get[T](s, namespace, name)
}

func get[T Object](s *Store, namespace, name string) (object T) {
	if e := s.tables[resourceOf(reflect.TypeFor[T]())].entries[key{namespace, name}]; e != nil {
		object, _ = e.object.(T)
	}
	return object
}

// List returns the objects of a kind in a namespace, or with "" in all. The caller must not modify them.
func List[T Object](s *Store, namespace string) []T {
	defer s.lock()()
	return list[T](s, namespace)
}

func list[T Object](s *Store, namespace string) (objects []T) {
	inNamespace := func(o Object) bool { return namespace == "" || o.GetNamespace() == namespace }
	for _, e := range s.tables[resourceOf(reflect.TypeFor[T]())].selected(inNamespace) {
		object, _ := e.object.(T)
		objects = append(objects, object)
	}
	return objects
}

// Put creates or replaces an object, with its status, as a field manager. It panics if the object is invalid.
func (s *Store) Put(manager string, object Object) {
	defer s.lock()()
	r := resourceOf(reflect.TypeOf(object))
	_, err := s.save(r, Copy(object), manager)
	must(err)
}

// Remove deletes an object at once, if it exists.
func (s *Store) Remove(object Object) {
	defer s.lock()()
	r := resourceOf(reflect.TypeOf(object))
	if e := s.tables[r].entries[keyOf(object)]; e != nil {
		s.commit(r, Copy(e.object), true)
	}
}

// snapshot is a Store in JSON. Its objects are grouped by kind.
type snapshot struct {
	Revision int64
	Objects  map[string][]json.RawMessage
}

// MarshalJSON returns a snapshot of the store.
func (s *Store) MarshalJSON() ([]byte, error) {
	defer s.lock()()
	all := snapshot{s.revision, map[string][]json.RawMessage{}}
	for r, t := range s.tables {
		for _, e := range t.selected(func(Object) bool { return true }) {
			all.Objects[r.Kind] = append(all.Objects[r.Kind], e.json)
		}
	}
	return json.Marshal(all)
}

// UnmarshalJSON restores a snapshot into a store that is not in use yet. Like a restore of etcd, it raises the
// revision and compacts the history, so that every client has to list again.
func (s *Store) UnmarshalJSON(text []byte) error {
	const revisionBump = 1_000_000_000
	var all snapshot
	if err := json.Unmarshal(text, &all); err != nil {
		return err
	}
	s.reset(all.Revision + revisionBump)
	for r, t := range s.tables {
		for _, raw := range all.Objects[r.Kind] {
			object := r.empty()
			if err := json.Unmarshal(raw, object); err != nil {
				return fmt.Errorf("restoring a %s: %w", r.Kind, err)
			}
			t.entries[keyOf(object)] = &entry{object: object, json: raw}
		}
	}
	return nil
}

// Revision returns a number that rises with every change.
func (s *Store) Revision() int64 {
	defer s.lock()()
	return s.revision
}
