package scheduler

import (
	"encoding/base64"
	"math"
	"strings"
	"time"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/text/tree"
)

func readExtenders(top *object) []any {
	var extenders []any
	binders, managed := 0, map[string]bool{}
	top.each("extenders", func(o *object) {
		e := readExtender(o)
		if e["bindVerb"] != nil {
			binders++
			if binders > 1 {
				o.errorf("bindVerb", "is the second; only one extender may bind")
			}
		}
		put(e, "managedResources", readManaged(o, managed))
		extenders = append(extenders, e)
	})
	return extenders
}

func readExtender(o *object) tree.Tree {
	e := tree.Tree{}
	carry[string](o, e, "a string", "urlPrefix", "filterVerb", "preemptVerb", "prioritizeVerb", "bindVerb")
	carry[bool](o, e, "true or false", "enableHTTPS", "nodeCacheCapable", "ignorable")
	if e["urlPrefix"] == nil {
		o.errorf("urlPrefix", "is missing; give the extender's address")
	}
	if weight := o.number("weight", 0, math.MaxInt32); weight > 0 {
		e["weight"] = weight
	} else if e["prioritizeVerb"] != nil {
		o.errorf("weight", "must be 1 or more, as there is a prioritizeVerb")
	}
	if timeout := readTimeout(o); timeout > 0 {
		e["httpTimeout"] = timeout.String()
	}
	if tls := o.child("tlsConfig"); tls != nil {
		e["tlsConfig"] = readTLS(tls)
	}
	return e
}

// carry copies the fields that keep their meaning, under today's spelling.
func carry[T any](o *object, to tree.Tree, what string, keys ...string) {
	for _, key := range keys {
		if value, ok := fieldAs[T](o, key, what); ok && any(value) != "" {
			to[key] = value
		}
	}
}

func readTimeout(o *object) time.Duration {
	value := o.take("httpTimeout")
	if nanoseconds, ok := whole(value); value == nil || (ok && nanoseconds >= 0) {
		return time.Duration(nanoseconds)
	}
	text, _ := value.(string)
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout < 0 {
		o.errorf("httpTimeout", "must be a number of nanoseconds, or a duration such as 30s")
	}
	return timeout
}

func readTLS(o *object) tree.Tree {
	tls := tree.Tree{}
	carry[bool](o, tls, "true or false", "insecure")
	carry[string](o, tls, "a string", "serverName", "certFile", "keyFile", "caFile")
	for _, key := range []string{"certData", "keyData", "caData"} {
		carry[string](o, tls, "a string", key)
		if _, err := base64.StdEncoding.DecodeString(tree.Get[string](tls, key)); err != nil {
			o.errorf(key, "must be base64")
		}
	}
	if tls["insecure"] == true && (tls["caFile"] != nil || tls["caData"] != nil) {
		o.errorf("insecure", "cannot be true beside a CA; remove one of them")
	}
	o.done()
	return tls
}

// readManaged adds to seen, as no two extenders may manage one resource.
func readManaged(extender *object, seen map[string]bool) []any {
	var resources []any
	extender.each("managedResources", func(o *object) {
		name := o.text("name")
		reserved := strings.Contains(name, "kubernetes.io/") || strings.HasPrefix(name, "requests.")
		if kube.CheckKey(name) != nil || !strings.Contains(name, "/") || reserved {
			o.errorf("name", "must be an extended resource, such as example.com/gpu")
		} else if seen[name] {
			o.errorf("name", "repeats %s; a resource is managed once", name)
		}
		seen[name] = true
		resource := tree.Tree{"name": name}
		carry[bool](o, resource, "true or false", "ignoredByScheduler")
		resources = append(resources, resource)
	})
	return resources
}
