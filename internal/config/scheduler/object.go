package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
)

// report collects what a conversion has to say.
type report struct {
	problems *problem.List
	// strict makes a loss an error.
	strict bool
}

// object reads one mapping of a Policy. Like the old scheduler it takes keys
// in any letter case, and null for absent.
type object struct {
	report
	at     problem.Place
	path   string
	unread tree.Tree
	asked  []string
}

func (r report) object(at problem.Place, path string, value any) *object {
	fields, ok := value.(tree.Tree)
	o := &object{report: r, at: at, path: path, unread: maps.Clone(fields)}
	if !ok {
		o.errorf("", "must be a mapping")
	}
	maps.DeleteFunc(o.unread, func(_ string, v any) bool { return v == nil })
	return o
}

func (o *object) name(key string) string { return strings.Trim(o.path+"."+key, ".") }

func (o *object) errorf(key, format string, args ...any) {
	o.problems.Errorf(o.at, "%s %s", o.name(key), fmt.Sprintf(format, args...))
}

// lose reports something that is only approximated, or is dropped.
func (o *object) lose(key, format string, args ...any) {
	if o.strict {
		o.errorf(key, format, args...)
	} else {
		o.problems.Warnf(o.at, "%s %s", o.name(key), fmt.Sprintf(format, args...))
	}
}

func (o *object) take(key string) any {
	o.asked = append(o.asked, key)
	if _, exact := o.unread[key]; !exact {
		keys := slices.Sorted(maps.Keys(o.unread))
		if i := slices.IndexFunc(keys, func(k string) bool { return strings.EqualFold(k, key) }); i >= 0 {
			key = keys[i]
		}
	}
	value := o.unread[key]
	delete(o.unread, key)
	return value
}

// done reports the keys that nothing has asked for.
func (o *object) done() {
	for _, key := range slices.Sorted(maps.Keys(o.unread)) {
		o.lose(fmt.Sprintf("%.80q", key),
			"is dropped: the scheduler has no such field, so remove it%s", problem.Suggest(key, o.asked))
	}
}

func fieldAs[T any](o *object, key, what string) (T, bool) {
	value := o.take(key)
	t, ok := value.(T)
	if !ok && value != nil {
		o.errorf(key, "must be %s", what)
	}
	return t, ok
}

func (o *object) text(key string) string {
	s, _ := fieldAs[string](o, key, "a string")
	return s
}

func (o *object) flag(key string) bool {
	b, _ := fieldAs[bool](o, key, "true or false")
	return b
}

func (o *object) list(key string) []any {
	l, _ := fieldAs[[]any](o, key, "a list")
	return l
}

// number reads a whole number. One that is absent counts as 0.
func (o *object) number(key string, low, high int64) int64 {
	value := o.take(key)
	n, ok := whole(value)
	if (!ok && value != nil) || n < low || n > high {
		o.errorf(key, "must be a whole number from %d to %d", low, high)
		return low
	}
	return n
}

// child returns nil for a mapping that is absent.
func (o *object) child(key string) *object {
	if value := o.take(key); value != nil {
		return o.object(o.at, o.name(key), value)
	}
	return nil
}

func (o *object) each(key string, read func(*object)) {
	for i, item := range o.list(key) {
		child := o.object(o.at, fmt.Sprintf("%s[%d]", o.name(key), i), item)
		read(child)
		child.done()
	}
}

// label checks that a value, found under key, can name a label.
func (o *object) label(key string, value any) string {
	label, _ := value.(string)
	if label == "" {
		o.errorf(key, "must name a label")
	} else if err := kube.CheckKey(label); err != nil {
		o.errorf(key, "must name a label: %v", err)
	}
	return label
}
