package fetch

import (
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/metadata/service"
)

// These end a request that has stalled. The second allows 4 GiB at 5 MiB a second.
const (
	requestTime  = 30 * time.Second
	transferTime = 15 * time.Minute
)

// List returns the names of all that is under a folder of a bucket, from there on. S3 and Cloud Storage list alike.
func (c *Client) List(ctx context.Context, folder *url.URL) (names []string, err error) {
	prefix := strings.TrimPrefix(folder.Path, "/")
	for query := (url.Values{"prefix": {prefix}}); ; {
		page, err := c.listPage(ctx, folder, query)
		if err != nil {
			return nil, err
		}
		for _, key := range page.Keys {
			names = append(names, strings.TrimPrefix(key, prefix))
		}
		if !page.IsTruncated {
			return names, nil
		}
		if page.NextMarker == "" && len(page.Keys) > 0 { // S3 leaves it out
			page.NextMarker = page.Keys[len(page.Keys)-1]
		}
		if page.NextMarker == query.Get("marker") {
			return nil, fmt.Errorf("%s: the listing does not go on", settings.Shown(folder))
		}
		query.Set("marker", page.NextMarker)
	}
}

type listing struct {
	XMLName     xml.Name `xml:"ListBucketResult"`
	IsTruncated bool
	NextMarker  string
	Keys        []string `xml:"Contents>Key"`
}

func (c *Client) listPage(ctx context.Context, folder *url.URL, query url.Values) (page listing, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	top := url.URL{Scheme: folder.Scheme, Host: folder.Host, Path: "/", RawQuery: query.Encode()}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, top.String(), nil)
	if err != nil {
		return page, err
	}
	resp, err := c.do(req, folder)
	if err != nil {
		return page, err
	}
	defer resp.Body.Close()
	if err := xml.NewDecoder(resp.Body).Decode(&page); err != nil {
		return page, fmt.Errorf("%s: the answer is no listing: %w", settings.Shown(folder), err)
	}
	return page, nil
}

// Upload stores an object in a bucket, which checks that it has arrived whole.
func (c *Client) Upload(ctx context.Context, to *url.URL, content *io.SectionReader) error {
	ctx, cancel := context.WithTimeout(ctx, transferTime)
	defer cancel()
	open := func() (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(content, 0, content.Size())), nil
	}
	weak, strong := md5.New(), sha256.New()
	body, _ := open()
	if _, err := io.Copy(io.MultiWriter(weak, strong), body); err != nil {
		return err
	}
	body, _ = open()
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, to.String(), body)
	if err != nil {
		return err
	}
	req.ContentLength, req.GetBody = content.Size(), open
	req.Header.Set("Content-Md5", base64.StdEncoding.EncodeToString(weak.Sum(nil)))
	req.Header.Set(service.ContentHash, hex.EncodeToString(strong.Sum(nil)))
	resp, err := c.do(req, to)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// Download reads an object of any size.
func (c *Client) Download(ctx context.Context, from *url.URL, to io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, transferTime)
	defer cancel()
	resp, err := c.Get(ctx, from, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(to, resp.Body); err != nil {
		return fmt.Errorf("%s: %w", settings.Shown(from), err)
	}
	return nil
}

// Delete removes an object, if it is there.
func (c *Client) Delete(ctx context.Context, object *url.URL) error {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodDelete, object.String(), nil)
	if err != nil {
		return err
	}
	resp, err := c.do(req, object)
	if errors.Is(err, ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return resp.Body.Close()
}
