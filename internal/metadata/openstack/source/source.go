// Package source reads nova's metadata service and the config drive, which it
// mounts if need be.
package source

import (
	"context"
	"errors"
	"slices"
	"time"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/openstack"
	"nodeagent/internal/metadata/service"
)

const (
	serviceURL   = "http://169.254.169.254/openstack/latest/"
	metaDataFile = "meta_data.json"
	// With a config drive there may be no service. It gets this long to answer,
	// and after a failure is left alone for serviceRest.
	serviceChance = 500 * time.Millisecond
	serviceRest   = 3 * time.Second
)

// source reads the config drive if there is one, and nova's metadata
// service. Only the service shows a meta key that was added late.
type source struct {
	service *paced // nil if there is only the drive
	root    rootfs.FS

	drive    *drive
	failedAt time.Time
}

// novaDocument leaves out random_seed, which is new in every reply.
type novaDocument struct {
	UUID, Name string
	Zone       string `json:"availability_zone"`
	Meta       map[string]string
}

func (d novaDocument) instance() cloud.Instance {
	id := service.ProviderID("openstack:///", d.UUID)
	return cloud.Instance{Name: d.Name, ID: d.UUID, Zone: d.Zone, ProviderID: id}
}

func parseNova(body []byte) (novaDocument, error) {
	var doc novaDocument
	err := service.DecodeJSON(metaDataFile, body, &doc)
	if err == nil && doc.UUID == "" {
		err = errors.New(metaDataFile + " names no instance")
	}
	return doc, err
}

// Provider finds and opens the source.
func Provider() service.Provider {
	return service.Provider{Name: openstack.Name, Detect: detect, Open: open, OpenDir: openDir}
}

func detect(dmi service.DMI) bool {
	nova := []string{"OpenStack Nova", "OpenStack Compute"}
	tags := append([]string{"OpenTelekomCloud", "SAP CCloud VM", "HUAWEICLOUD", "Samsung Cloud Platform"}, nova...)
	if slices.Contains(nova, dmi.Get("product_name")) || slices.Contains(tags, dmi.Get("chassis_asset_tag")) {
		return true
	}
	// On arm64 nova leaves the firmware's strings as qemu has them, so only a config drive tells.
	return slices.Contains([]string{"", "QEMU"}, dmi.Get("sys_vendor")) && hasDrive(dmi.Root)
}

func open(w *service.Wire, root rootfs.FS) service.Source {
	return &source{service: newPaced(w), root: root}
}

func openDir(dir string) (service.Source, error) {
	if !isDrive("", dir) {
		return nil, nil
	}
	d, err := readDrive("", dir)
	if err != nil {
		return nil, err
	}
	return &source{drive: d}, nil
}

func (s *source) fromService(ctx context.Context) (novaDocument, error) {
	body, err := s.service.fetch(ctx, metaDataFile)
	if err != nil {
		return novaDocument{}, err
	}
	return parseNova(body)
}

func (s *source) document(ctx context.Context) (novaDocument, error) {
	if s.drive == nil {
		return s.fromService(ctx)
	}
	if s.service != nil && time.Since(s.failedAt) > serviceRest {
		ctx, cancel := context.WithTimeout(ctx, serviceChance)
		defer cancel()
		if doc, err := s.fromService(ctx); err == nil && doc.UUID == s.drive.doc.UUID {
			s.drive.doc = doc
		} else {
			s.failedAt = time.Now()
		}
	}
	return s.drive.doc, nil
}

func (s *source) Get(ctx context.Context, item cloud.Item) ([]byte, error) {
	switch {
	case item.Kind == cloud.Document && s.drive != nil:
		return s.drive.userData, nil
	case item.Kind == cloud.Document:
		return s.service.fetch(ctx, "user_data")
	}
	doc, err := s.document(ctx)
	if value, ok := doc.Meta[item.Name]; ok {
		return []byte(value), err
	}
	return nil, err
}

func (s *source) Describe(item cloud.Item) string {
	if item.Kind == cloud.Attribute {
		return "the instance's meta key " + item.Name
	}
	return "a kube-env in the user data"
}

func (s *source) Instance(ctx context.Context) (cloud.Instance, error) {
	var driveErr error
	if s.drive == nil {
		s.drive, driveErr = findDrive(ctx, s.root)
	}
	if driveErr != nil {
		s.drive = nil
	}
	if s.drive != nil {
		return s.drive.doc.instance(), nil
	}
	doc, err := s.fromService(ctx)
	if err != nil {
		return cloud.Instance{}, errors.Join(driveErr, err)
	}
	return doc.instance(), nil
}
