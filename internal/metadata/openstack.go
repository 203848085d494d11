package metadata

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"nodeagent/internal/cloud"
)

const (
	openStackURL = "http://169.254.169.254/openstack/latest/"
	metaDataFile = "meta_data.json"
)

// openStack reads nova's metadata service.
type openStack struct {
	wire *wire
}

// novaDocument leaves out random_seed, which is new in every reply.
type novaDocument struct {
	UUID, Name, Hostname string
	Zone                 string `json:"availability_zone"`
	Meta                 map[string]string
}

func isOpenStack(d dmi) bool {
	nova := []string{"OpenStack Nova", "OpenStack Compute"}
	tags := append([]string{"OpenTelekomCloud", "SAP CCloud VM", "HUAWEICLOUD", "Samsung Cloud Platform"}, nova...)
	return slices.Contains(nova, d.get("product_name")) || slices.Contains(tags, d.get("chassis_asset_tag"))
}

func newOpenStack(w *wire, _ Options) source { return &openStack{wire: w} }

func (o *openStack) fetch(ctx context.Context, name string) ([]byte, error) {
	r, err := o.wire.send(ctx, http.MethodGet, openStackURL+name, http.Header{}, "")
	return r.body, err
}

func (o *openStack) document(ctx context.Context) (novaDocument, error) {
	var doc novaDocument
	body, err := o.fetch(ctx, metaDataFile)
	if err == nil {
		err = decodeJSON(metaDataFile, body, &doc)
	}
	if err == nil && doc.UUID == "" {
		err = errors.New(metaDataFile + " names no instance")
	}
	return doc, err
}

func (o *openStack) get(ctx context.Context, item cloud.Item) ([]byte, error) {
	if item.Kind == cloud.Document {
		return o.fetch(ctx, "user_data")
	}
	doc, err := o.document(ctx)
	if value, ok := doc.Meta[item.Name]; ok {
		return []byte(value), err
	}
	return nil, err
}

func (o *openStack) describe(item cloud.Item) string {
	if item.Kind == cloud.Attribute {
		return "the instance's meta key " + item.Name
	}
	return "a kube-env in the user data"
}

func (o *openStack) instance(ctx context.Context) (cloud.Instance, error) {
	doc, err := o.document(ctx)
	return cloud.Instance{Name: doc.Name, ID: doc.UUID, Zone: doc.Zone}, err
}
