package source

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"testing"

	"go.uber.org/zap"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/source/fetch"
)

// fixedWeb gives the same answer to every read.
type fixedWeb struct {
	Web
	answer fetch.Small
	err    error
}

func (w fixedWeb) ReadSmall(context.Context, *url.URL, int, fetch.Small) (fetch.Small, error) {
	return w.answer, w.err
}

func TestADamagedAnswerDoesNotReplaceADocument(t *testing.T) {
	const held = "MAX_PODS: 50\nNODE_LABELS: a=b\n"
	item := cloud.Item{Kind: cloud.URL, Name: "https://docs.test/node"}
	for _, c := range []struct {
		web           fixedWeb
		want, wantErr string
	}{
		{fixedWeb{answer: fetch.Small{Data: []byte("MAX_PODS: 50\n")}}, "MAX_PODS: 50\n", ""},
		{fixedWeb{answer: fetch.Small{Data: []byte("MAX_PODS: 60\n"), Unframed: true}}, "MAX_PODS: 60\n", ""},
		{fixedWeb{answer: fetch.Small{Data: []byte("MAX_PODS: 50\n"), Unframed: true}}, held, "cut short"},
		{fixedWeb{answer: fetch.Small{Data: []byte("MAX_PODS: 6"), Unframed: true}}, held, "cut short"},
		{fixedWeb{answer: fetch.Small{Data: []byte("<html>Sign in</html>")}}, held, "no known variable"},
		{fixedWeb{err: errors.New("unreachable")}, held, "unreachable"},
		{fixedWeb{err: fetch.ErrNotFound}, "", ""},
	} {
		g := &Gatherer{client: c.web}
		got, err := g.requestURL(t.Context(), item, fetch.Small{Data: []byte(held)})
		if string(got.Data) != c.want || (err == nil) != (c.wantErr == "") ||
			(err != nil && !strings.Contains(err.Error(), c.wantErr)) {
			t.Errorf("%q, %v: got %q, %v", c.web.answer.Data, c.web.err, got.Data, err)
		}
	}
}

func TestAValueThatVanishesIsKept(t *testing.T) {
	file, attribute := cloud.Item{Kind: cloud.File, Name: "/a"}, cloud.Item{Kind: cloud.Attribute, Name: "a"}
	for _, c := range []struct {
		item           cloud.Item
		instance       string
		data           []byte
		want, scenario string
	}{
		{file, "one", nil, "old", "a file is removed"},
		{file, "one", []byte(" \n"), "old", "a file is emptied"},
		{file, "one", []byte("new"), "new", "a file is changed"},
		{attribute, "one", []byte{}, "", "an attribute is cleared"},
		{file, "two", nil, "", "the disk is another instance's"},
	} {
		g := &Gatherer{Log: zap.NewNop(), instance: &cloud.Instance{ID: c.instance}, Previous: &cloud.Input{
			Instance: cloud.Instance{ID: "one"}, Values: map[cloud.Item][]byte{c.item: []byte("old")},
		}}
		g.init()
		if got := g.orPrevious(c.item, c.data); string(got) != c.want {
			t.Errorf("%s: got %q", c.scenario, got)
		}
	}
}
