package storage

import (
	"context"
	"errors"
	"io"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/backups"
	"nodeagent/internal/state"
)

// Objects is a cloud's object store. Package fetch documents the methods.
type Objects interface {
	List(ctx context.Context, folder *url.URL) ([]string, error)
	Upload(ctx context.Context, to *url.URL, content *io.SectionReader) error
	Delete(ctx context.Context, object *url.URL) error
}

// Bucket is the folder in an object store that gets a copy of each snapshot.
type Bucket struct {
	Objects
	Folder string
}

// URL returns the URL of an object in the folder.
func (b Bucket) URL(name string) *url.URL {
	u, _ := url.Parse(b.Folder) // Folder was printed from a valid URL
	u.Path += name
	return u
}

// actedFolder has an object for each request that has acted and that no snapshot's name records, named for its mark.
// These objects are never deleted.
const actedFolder = "requests/"

// Listing is what a bucket holds.
type Listing struct {
	// Uploads are the snapshots of all clusters, the newest first.
	Uploads []backups.Upload
	acted   []string
}

// HasActed reports whether the bucket records that the request with this backups.Mark has acted.
func (l Listing) HasActed(mark string) bool {
	return slices.Contains(l.acted, mark) ||
		slices.ContainsFunc(l.Uploads, func(u backups.Upload) bool { return slices.Contains(u.Marks, mark) })
}

// Read lists the folder.
func (b Bucket) Read(ctx context.Context) (Listing, error) {
	names, err := b.List(ctx, b.URL(""))
	l := Listing{Uploads: backups.ParseUploads(names)}
	for _, name := range names {
		if mark, ok := strings.CutPrefix(name, actedFolder); ok {
			l.acted = append(l.acted, mark)
		}
	}
	return l, err
}

// expire deletes snapshots. First it writes an object for each request, among acted and those that the expired
// snapshots record, that the bucket would otherwise not record.
func (b Bucket) expire(ctx context.Context, l Listing, expired []backups.Upload, acted []string) error {
	for _, u := range expired {
		l.Uploads, acted = slices.DeleteFunc(l.Uploads, u.Is), append(acted, u.Requests()...)
	}
	for _, mark := range acted {
		if l.HasActed(mark) {
			continue
		}
		content := io.NewSectionReader(strings.NewReader(mark), 0, int64(len(mark)))
		if err := b.Upload(ctx, b.URL(actedFolder+mark), content); err != nil {
			return err
		}
		l.acted = append(l.acted, mark)
	}
	for _, u := range expired {
		if err := b.Delete(ctx, b.URL(u.Name())); err != nil {
			return err
		}
	}
	return nil
}

// Send copies a host's newest snapshot to a bucket, then the earlier ones that it lacks, and only then removes
// those that have expired. It returns the newest once that is there, even if the rest fails.
func (s Store) Send(
	ctx context.Context, b Bucket, host, newest string, marks []string, keep state.Backups,
) (*backups.Upload, error) {
	listing, err := b.Read(ctx)
	if err != nil {
		return nil, err
	}
	there := listing.Uploads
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
		all := append(slices.Clip(there), u)
		if slices.ContainsFunc(backups.Expired(all, first, keep), u.Is) {
			continue
		}
		if _, damaged := s.Read(name); damaged == nil {
			there, err = all, errors.Join(err, s.upload(ctx, b, name, u))
		}
	}
	acted, readErr := s.restoresIn(newest)
	if err := errors.Join(err, readErr); err != nil {
		return &first, err
	}
	listing.Uploads = there
	return &first, b.expire(ctx, listing, backups.Expired(there, first, keep), acted)
}

// uploadOf fails for a file that BackUp has not made for this host.
func (s Store) uploadOf(host, name string, marks []string) (u backups.Upload, err error) {
	u = backups.Upload{Node: host, Occasion: backups.Regular, Marks: marks}
	rest := strings.TrimPrefix(path.Base(name), host+"-")
	if strings.HasPrefix(rest, string(backups.BeforeChange)) {
		u.Occasion = backups.BeforeChange
	}
	if u.Taken, err = time.Parse(string(u.Occasion)+"-"+backups.Stamp+".db", rest); err != nil {
		return u, err
	}
	if u.Cluster, err = s.clusterOf(name); err == nil && u.Cluster == "" {
		err = errors.New(name + " holds no Kubernetes cluster")
	}
	return u, err
}

func (s Store) upload(ctx context.Context, b Bucket, name string, u backups.Upload) error {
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
