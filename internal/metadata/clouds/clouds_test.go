package clouds

import (
	"fmt"
	"testing"
)

func TestMetadataAddressesAreListedOnce(t *testing.T) {
	want := "[169.254.169.254 fd00:ec2::254 fd20:ce::254 fe80::a9fe:a9fe]"
	if got := fmt.Sprint(MetadataAddresses()); got != want {
		t.Errorf("got %s", got)
	}
}

func TestAnUnknownCloudHasNoTraits(t *testing.T) {
	if c := Named("other"); c.Name != "" || c.Identity != nil || BucketOf("ftp").Scheme != "" {
		t.Errorf("got %+v", c)
	}
}
