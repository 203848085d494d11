package etcd

import (
	"context"
	"errors"
	"io"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// Objects is a cloud's object store. Package fetch documents the methods.
type Objects interface {
	List(ctx context.Context, folder *url.URL) ([]string, error)
	Upload(ctx context.Context, to *url.URL, content *io.SectionReader) error
	Delete(ctx context.Context, object *url.URL) error
}

// Bucket is the folder that also gets each snapshot.
type Bucket struct {
	Objects
	Folder string
}

// URL returns that of a name in the folder.
func (b Bucket) URL(name string) *url.URL {
	u, _ := url.Parse(b.Folder) // it was made from one
	u.Path += name
	return u
}

// Uploads returns the snapshots of all clusters, the newest first.
func (b Bucket) Uploads(ctx context.Context) ([]policy.Upload, error) {
	names, err := b.List(ctx, b.URL(""))
	return policy.ParseUploads(names), err
}

// Send copies a host's newest snapshot to a bucket, then the earlier ones that it lacks, and only then removes
// those that have expired. It returns the newest once that is there, even if the rest fails.
func (s Store) Send(
	ctx context.Context, b Bucket, host, newest string, marks []string, keep state.Backups,
) (*policy.Upload, error) {
	there, err := b.Uploads(ctx)
	if err != nil {
		return nil, err
	}
	first, err := s.uploadOf(host, newest, marks)
	if err == nil && !slices.ContainsFunc(there, first.Is) {
		there, err = append(there, first), s.upload(ctx, b, newest, first)
	}
	if err != nil {
		return nil, err
	}
	names, err := s.Root.List(s.Backups, host+"-*Z.db")
	for _, name := range names {
		u, fault := s.uploadOf(host, name, marks)
		earlier := fault == nil && u.Cluster == first.Cluster && !u.Taken.After(first.Taken)
		if !earlier || slices.ContainsFunc(there, u.Is) {
			continue
		}
		if all := append(slices.Clip(there), u); !slices.ContainsFunc(policy.Expired(all, first, keep), u.Is) {
			there, err = all, errors.Join(err, s.upload(ctx, b, name, u))
		}
	}
	for _, u := range policy.Expired(there, first, keep) {
		if err == nil {
			err = b.Delete(ctx, b.URL(u.Name()))
		}
	}
	return &first, err
}

// uploadOf fails for a file that BackUp has not made for this host.
func (s Store) uploadOf(host, name string, marks []string) (u policy.Upload, err error) {
	u = policy.Upload{Node: host, Occasion: policy.Regular, Marks: marks}
	rest := strings.TrimPrefix(path.Base(name), host+"-")
	if strings.HasPrefix(rest, string(policy.BeforeChange)) {
		u.Occasion = policy.BeforeChange
	}
	if u.Taken, err = time.Parse(string(u.Occasion)+"-"+policy.Stamp+".db", rest); err != nil {
		return u, err
	}
	contents, err := s.Read(name)
	if u.Cluster = contents.Cluster; err == nil && u.Cluster == "" {
		err = errors.New(name + " holds no Kubernetes cluster")
	}
	return u, err
}

func (s Store) upload(ctx context.Context, b Bucket, name string, u policy.Upload) error {
	file, err := s.Root.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return b.Upload(ctx, b.URL(u.Name()), io.NewSectionReader(file, 0, info.Size()))
}
