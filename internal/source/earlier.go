package source

import (
	"context"
	"errors"

	"nodeagent/internal/metadata/cloud"
)

// AsOf makes one attempt to read the input with earlier versions of its documents in buckets, by their URLs.
func (g *Gatherer) AsOf(ctx context.Context, versions map[string]string) (cloud.Input, error) {
	g.init()
	g.asOf = versions
	input, missing, err := g.readAll(ctx, retryAge)
	if g.client != nil {
		g.client.Close()
	}
	if err == nil && missing != nil {
		err = errors.New(g.describe(*missing) + " is no longer there")
	}
	return input, err
}
