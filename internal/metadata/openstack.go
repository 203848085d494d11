package metadata

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/sys/rootfs"
)

const (
	openStackURL = "http://169.254.169.254/openstack/latest/"
	metaDataFile = "meta_data.json"
	// With a config drive there may be no service. It gets this long to answer,
	// and after a failure is left alone for serviceRest.
	serviceChance = 500 * time.Millisecond
	serviceRest   = 3 * time.Second
)

// openStack reads the config drive if there is one, and nova's metadata
// service. Only the service shows a meta key that was added late.
type openStack struct {
	wire *wire // nil if there is only the drive
	root rootfs.FS

	drive    *drive
	failedAt time.Time
}

// novaDocument leaves out random_seed, which is new in every reply.
type novaDocument struct {
	UUID, Name string
	Zone       string `json:"availability_zone"`
	Meta       map[string]string
}

func parseNova(body []byte) (doc novaDocument, err error) {
	if err = decodeJSON(metaDataFile, body, &doc); err == nil && doc.UUID == "" {
		err = errors.New(metaDataFile + " names no instance")
	}
	return doc, err
}

func isOpenStack(d dmi) bool {
	nova := []string{"OpenStack Nova", "OpenStack Compute"}
	tags := append([]string{"OpenTelekomCloud", "SAP CCloud VM", "HUAWEICLOUD", "Samsung Cloud Platform"}, nova...)
	return slices.Contains(nova, d.get("product_name")) || slices.Contains(tags, d.get("chassis_asset_tag"))
}

func newOpenStack(w *wire, o Options) source { return &openStack{wire: w, root: o.Root} }

func (o *openStack) fetch(ctx context.Context, name string) ([]byte, error) {
	r, err := o.wire.send(ctx, http.MethodGet, openStackURL+name, http.Header{}, "")
	return r.body, err
}

func (o *openStack) fromService(ctx context.Context) (novaDocument, error) {
	body, err := o.fetch(ctx, metaDataFile)
	if err != nil {
		return novaDocument{}, err
	}
	return parseNova(body)
}

func (o *openStack) document(ctx context.Context) (novaDocument, error) {
	if o.drive == nil {
		return o.fromService(ctx)
	}
	if o.wire != nil && time.Since(o.failedAt) > serviceRest {
		ctx, cancel := context.WithTimeout(ctx, serviceChance)
		defer cancel()
		if doc, err := o.fromService(ctx); err == nil && doc.UUID == o.drive.doc.UUID {
			o.drive.doc = doc
		} else {
			o.failedAt = time.Now()
		}
	}
	return o.drive.doc, nil
}

func (o *openStack) get(ctx context.Context, item cloud.Item) ([]byte, error) {
	switch {
	case item.Kind == cloud.Document && o.drive != nil:
		return o.drive.userData, nil
	case item.Kind == cloud.Document:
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

func (o *openStack) instance(ctx context.Context) (in cloud.Instance, err error) {
	var driveErr error
	if o.drive == nil {
		o.drive, driveErr = findDrive(ctx, o.root)
	}
	var doc novaDocument
	if o.drive != nil && driveErr == nil {
		doc = o.drive.doc
	} else if doc, err = o.fromService(ctx); err != nil {
		err = errors.Join(driveErr, err)
	}
	if driveErr != nil {
		o.drive = nil
	}
	return cloud.Instance{Name: doc.Name, ID: doc.UUID, Zone: doc.Zone, ProviderID: providerID("openstack:///", doc.UUID)}, err
}
