// Package informer keeps local copies of API objects for the controller's reconcilers. It only lists and watches.
//
// It runs client-go's reflector and store directly. A shared informer cannot say whether its watch is open, and
// waits up to a minute before it reconnects.
package informer

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"nodeagent/internal/await"
	"nodeagent/internal/controller/rounds"
)

const (
	// pageSize bounds how many complete objects are in memory at once.
	pageSize    = 250
	pageTimeout = 30 * time.Second
)

// Object is a pointer to an API type, such as *corev1.Node.
type Object interface {
	runtime.Object
	metav1.Object
}

// Client is the part of a typed client that an Informer uses. L is its list type.
type Client[L runtime.Object] interface {
	List(ctx context.Context, options metav1.ListOptions) (L, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

// Options say which objects an Informer copies.
type Options[T Object] struct {
	// Resource names the objects in the log, and Example is an empty one.
	Resource string
	Example  T

	LabelSelector, FieldSelector string
	// Strip, if set, removes the fields that no reader needs.
	Strip func(T)
}

// Informer is a copy of some objects. It keeps them while its watch is broken.
type Informer[T Object] struct {
	options   Options[T]
	failures  *rounds.Failures
	store     cache.Store
	reflector *cache.Reflector

	mu      sync.Mutex
	current bool
	changed chan struct{}
}

// View is an Informer's content at one moment.
type View[T Object] struct {
	// Items holds the objects by name. The map is the caller's, but the objects are shared and must not be changed.
	Items map[string]T
	// Current is false before the first list and while the watch is broken. Items may then be out of date.
	Current bool
	// Changed is closed when Items or Current next changes.
	Changed <-chan struct{}
}

// New returns an Informer, which is empty until Run is called.
func New[T Object, L runtime.Object](client Client[L], log *zap.Logger, options Options[T]) *Informer[T] {
	if options.Strip == nil {
		options.Strip = func(T) {}
	}
	i := &Informer[T]{
		options: options, failures: rounds.NewFailures(log), changed: make(chan struct{}),
		store: cache.NewStore(cache.MetaNamespaceKeyFunc),
	}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			ctx, cancel := context.WithTimeout(ctx, pageTimeout)
			defer cancel()
			o.LabelSelector, o.FieldSelector = options.LabelSelector, options.FieldSelector
			o.ResourceVersion = "" // with a version, the server may ignore the page size and return stale objects
			page, err := client.List(ctx, o)
			if err != nil {
				return nil, err
			}
			return page, meta.EachListItem(page, func(item runtime.Object) error { return i.strip(item) })
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			i.setCurrent(false)
			o.LabelSelector, o.FieldSelector = options.LabelSelector, options.FieldSelector
			w, err := client.Watch(ctx, o)
			i.setCurrent(err == nil)
			return w, err
		},
	}
	i.reflector = cache.NewReflectorWithOptions(pagedLists{source}, options.Example, notifyingStore[T]{i.store, i},
		cache.ReflectorOptions{
			Name: options.Resource,
			Backoff: &wait.Backoff{
				Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 4, Cap: 2 * time.Second,
			},
		})
	i.reflector.WatchListPageSize = pageSize
	return i
}

// Run keeps the copy up to date until ctx ends.
func (i *Informer[T]) Run(ctx context.Context) {
	var backoff await.Backoff
	for {
		began := time.Now()
		err := i.reflector.ListAndWatchWithContext(ctx)
		i.setCurrent(false)
		i.failures.Warn(ctx, "cannot watch "+i.options.Resource, err)
		if time.Since(began) > time.Minute {
			backoff = await.Backoff{}
		}
		if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
			err = await.RetryAfter(err, time.Duration(seconds)*time.Second)
		}
		if !await.Sleep(ctx, backoff.Failed(err)) {
			return
		}
	}
}

// View returns the objects.
func (i *Informer[T]) View() View[T] {
	i.mu.Lock()
	view := View[T]{Current: i.current, Changed: i.changed}
	i.mu.Unlock()
	all := i.store.List()
	view.Items = make(map[string]T, len(all))
	for _, item := range all {
		if object, ok := item.(T); ok {
			view.Items[object.GetName()] = object
		}
	}
	return view
}

func (i *Informer[T]) strip(item any) error {
	object, ok := item.(T)
	if !ok {
		return fmt.Errorf("the API server sent a %T among the %s", item, i.options.Resource)
	}
	object.SetManagedFields(nil)
	i.options.Strip(object)
	return nil
}

func (i *Informer[T]) setCurrent(current bool) {
	i.mu.Lock()
	was := i.current
	i.current = current
	i.mu.Unlock()
	if was != current {
		i.notify()
	}
}

func (i *Informer[T]) notify() {
	i.mu.Lock()
	defer i.mu.Unlock()
	close(i.changed)
	i.changed = make(chan struct{})
}

// pagedLists makes the reflector list in pages, which every supported API server can do, and not in a watch stream.
type pagedLists struct{ *cache.ListWatch }

func (pagedLists) IsWatchListSemanticsUnSupported() bool { return true }

// notifyingStore strips the objects that a watch delivers, and wakes the Informer's readers.
type notifyingStore[T Object] struct {
	cache.Store
	informer *Informer[T]
}

func (s notifyingStore[T]) Add(item any) error { return s.Update(item) }

func (s notifyingStore[T]) Update(item any) error {
	if err := s.informer.strip(item); err != nil {
		return err
	}
	defer s.informer.notify()
	return s.Store.Update(item)
}

func (s notifyingStore[T]) Delete(item any) error {
	defer s.informer.notify()
	return s.Store.Delete(item)
}
