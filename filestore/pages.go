package filestore

import (
	"encoding/binary"
	"fmt"
	"io"

	"go.etcd.io/bbolt"
)

// bbolt follows the links between its pages unchecked. A damaged link that leads
// back to its own page would exhaust memory or the stack, which no recover catches.
// So the links are checked first. These are the sizes of bbolt's file format 2.
const (
	pageHeaderBytes = 16 // the ID in 8 bytes, the type in 2, the count of elements in 2, further pages in 4
	// A branch's element ends in the child's ID. A leaf's has its flags, its key's
	// offset, and the lengths of its key and value, in 4 bytes each.
	elementBytes = 16
	// A bucket's header starts with its root page. If that is 0, its one leaf follows.
	bucketHeaderBytes = 16
	branchPage        = 1
	leafPage          = 2
	mostRootPages     = 16 // far more than a few small buckets take
)

type pageChecker struct {
	file            io.ReaderAt
	pageSize, pages uint64
	seen            map[uint64]bool
}

func newPageChecker(file io.ReaderAt, tx *bbolt.Tx) *pageChecker {
	pageSize := uint64(tx.DB().Info().PageSize)
	return &pageChecker{file: file, pageSize: pageSize, pages: uint64(tx.Size()) / pageSize, seen: map[uint64]bool{}}
}

// check returns an error unless the bucket's pages form a tree of their own. Check
// the root bucket first, as it holds the small buckets, which have no pages.
func (c *pageChecker) check(bucket *bbolt.Bucket) error {
	if bucket.Root() == 0 {
		return nil
	}
	isRoot := len(c.seen) == 0
	for waiting := []uint64{uint64(bucket.Root())}; len(waiting) > 0; {
		children, err := c.childrenOf(waiting[0], isRoot)
		if err != nil {
			return err
		}
		waiting = append(waiting[1:], children...)
	}
	return nil
}

func (c *pageChecker) childrenOf(id uint64, holdsBuckets bool) (children []uint64, err error) {
	if id >= c.pages || c.seen[id] {
		return nil, fmt.Errorf("a link to page %d is wrong", id)
	}
	c.seen[id] = true
	header, err := c.read(id, pageHeaderBytes)
	if err != nil {
		return nil, err
	}
	kind, count := kindAndCount(header)
	switch {
	case kind == leafPage && !holdsBuckets:
		return nil, nil
	case kind == leafPage:
		page, err := c.read(id, min(1+uint64(binary.NativeEndian.Uint32(header[12:])), c.pages-id, mostRootPages)*c.pageSize)
		if err == nil && !isWholeLeaf(page, true) {
			err = fmt.Errorf("a bucket in page %d is wrong", id)
		}
		return nil, err
	case kind != branchPage || count == 0:
		return nil, fmt.Errorf("page %d is neither a branch nor a leaf", id)
	}
	page, err := c.read(id, pageHeaderBytes+count*elementBytes)
	if err != nil {
		return nil, err
	}
	for i := range count {
		children = append(children, binary.NativeEndian.Uint64(page[pageHeaderBytes+i*elementBytes+8:]))
	}
	return children, nil
}

func (c *pageChecker) read(id, size uint64) ([]byte, error) {
	start := make([]byte, size)
	_, err := c.file.ReadAt(start, int64(id*c.pageSize))
	return start, err
}

func kindAndCount(page []byte) (kind uint16, count uint64) {
	return binary.NativeEndian.Uint16(page[8:]), uint64(binary.NativeEndian.Uint16(page[10:]))
}

// isWholeLeaf reports whether a leaf holds every key and value that it lists. bbolt may
// copy a small bucket to the heap, where a wrong length would read other objects.
func isWholeLeaf(page []byte, holdsBuckets bool) bool {
	size := uint64(len(page))
	if size < pageHeaderBytes {
		return false
	}
	kind, count := kindAndCount(page)
	if kind != leafPage || pageHeaderBytes+count*elementBytes > size {
		return false
	}
	for i := range count {
		at := pageHeaderBytes + i*elementBytes
		field := func(n uint64) uint64 { return uint64(binary.NativeEndian.Uint32(page[at+4*n:])) }
		start := at + field(1) + field(2)
		end := start + field(3)
		if isBucket := field(0)&1 != 0; end > size || isBucket != holdsBuckets {
			return false
		}
		if value := page[start:end]; holdsBuckets &&
			(len(value) < bucketHeaderBytes || binary.NativeEndian.Uint64(value) == 0 && !isWholeLeaf(value[bucketHeaderBytes:], false)) {
			return false
		}
	}
	return true
}
