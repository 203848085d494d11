package fakeapi

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

// selector returns the test for the objects that a list or a watch asks for.
func (c *call) selector() (func(Object) bool, error) {
	byLabel, err := labels.Parse(c.query.Get("labelSelector"))
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	byField, err := fields.ParseSelector(c.query.Get("fieldSelector"))
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	for _, term := range byField.Requirements() {
		if !selectableFields(c.resource.empty()).Has(term.Field) {
			return nil, apierrors.NewBadRequest("field label not supported: " + term.Field)
		}
	}
	return func(o Object) bool {
		return (c.Namespace == "" || o.GetNamespace() == c.Namespace) && byLabel.Matches(labels.Set(o.GetLabels())) &&
			(byField.Empty() || byField.Matches(selectableFields(o)))
	}, nil
}

// number returns a numeric parameter, which is 0 if it is absent.
func (c *call) number(name string) int64 {
	n, _ := strconv.ParseInt(c.query.Get(name), 10, 64)
	return n
}

// checkRevision refuses a resourceVersion that this store has not reached, as when a client has seen other data.
func (c *call) checkRevision() error {
	if c.number("resourceVersion") <= c.store.revision {
		return nil
	}
	err := apierrors.NewTimeoutError("Too large resource version", 1)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{
		{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"},
	}
	return err
}

// list returns one page. A later page shows the objects as they are then, not as they were at the first.
func (c *call) list(match func(Object) bool) []byte {
	entries := c.table().selected(match)
	if namespace, name, continued := strings.Cut(c.query.Get("continue"), "/"); continued {
		last := key{namespace, name}
		entries = slices.DeleteFunc(entries, func(e *entry) bool { return keyOf(e.object).compare(last) <= 0 })
	}
	meta := metav1.ListMeta{ResourceVersion: strconv.FormatInt(c.store.revision, 10)}
	if limit := int(c.number("limit")); limit > 0 && len(entries) > limit {
		entries = entries[:limit]
		last := keyOf(entries[limit-1].object)
		meta.Continue = last.namespace + "/" + last.name
	}
	items := make([][]byte, len(entries))
	for i, e := range entries {
		items[i] = e.json
	}
	return fmt.Appendf(nil, `{"kind":"%sList","apiVersion":%q,"metadata":%s,"items":[%s]}`,
		c.resource.Kind, c.resource.GroupVersion(), encode(meta), bytes.Join(items, []byte(",")))
}

// watcher is the body of the response to a watch. It needs no goroutine: Read waits for the next event.
type watcher struct {
	store *Store
	table *table
	match func(Object) bool
	// unread holds encoded events, under the store's lock. wake is signalled when one is added.
	unread bytes.Buffer
	wake   chan struct{}
	// ended is closed when the watch is over, and cause says why.
	ended <-chan struct{}
	cause func() error
	stop  context.CancelFunc
}

func (c *call) watch(ctx context.Context, match func(Object) bool) io.ReadCloser {
	timeout := time.Hour
	if seconds := c.number("timeoutSeconds"); seconds > 0 {
		timeout = time.Duration(seconds) * time.Second
	}
	ctx, stop := context.WithTimeoutCause(ctx, timeout, io.EOF)
	w := &watcher{
		store: c.store, table: c.table(), match: match, wake: make(chan struct{}, 1),
		ended: ctx.Done(), cause: func() error { return context.Cause(ctx) }, stop: stop,
	}
	from, streamsList := c.number("resourceVersion"), c.query.Get("sendInitialEvents") == "true"
	switch {
	case from == 0 || streamsList:
		for _, e := range w.table.selected(match) {
			w.send(watch.Added, e.json)
		}
	case from < w.table.compacted:
		stop()
		expired := apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d", from))
		w.send(watch.Error, encode(statusOf(expired)))
		return io.NopCloser(&w.unread)
	default:
		for _, past := range w.table.history {
			if past.revision > from {
				w.see(past)
			}
		}
	}
	if streamsList {
		bookmark := c.resource.empty()
		bookmark.SetResourceVersion(strconv.FormatInt(c.store.revision, 10))
		bookmark.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		w.send(watch.Bookmark, encode(bookmark))
	}
	w.table.watches[w] = true
	return w
}

// see sends the event for a change. An object that starts or stops matching is reported as added or deleted.
func (w *watcher) see(c change) {
	switch matched, matches := c.old != nil && w.match(c.old.object), !c.deleted && w.match(c.next.object); {
	case matched && matches:
		w.send(watch.Modified, c.next.json)
	case matches:
		w.send(watch.Added, c.next.json)
	case matched:
		w.send(watch.Deleted, c.next.json)
	}
}

func (w *watcher) send(kind watch.EventType, object json.RawMessage) {
	fmt.Fprintf(&w.unread, `{"type":%q,"object":%s}`+"\n", kind, object)
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *watcher) Read(into []byte) (int, error) {
	for {
		if err := w.cause(); err != nil {
			return 0, err
		}
		unlock := w.store.lock()
		n, _ := w.unread.Read(into) // The only error is that of an empty buffer.
		unlock()
		if n > 0 || len(into) == 0 {
			return n, nil
		}
		select {
		case <-w.wake:
		case <-w.ended:
		}
	}
}

func (w *watcher) Close() error {
	defer w.store.lock()()
	w.stop()
	delete(w.table.watches, w)
	return nil
}
