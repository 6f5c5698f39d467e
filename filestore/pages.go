package filestore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"go.etcd.io/bbolt"
)

// bbolt follows the links between its pages unchecked. A damaged link that leads
// back to its own page would exhaust memory or the stack, which no recover catches.
// So the links are checked first. These are the sizes of bbolt's file format 2.
const (
	pageHeaderBytes    = 16 // the ID in 8 bytes, the type in 2, the count of elements in 2
	branchElementBytes = 16 // the child's ID is the last 8
	branchPage         = 1
	leafPage           = 2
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

// check returns an error unless the bucket's pages form a tree of their own.
func (c *pageChecker) check(bucket *bbolt.Bucket) error {
	if bucket.Root() == 0 { // a small bucket is one leaf, inside its parent's page
		if bucket.Stats().InlineBucketInuse == 0 {
			return errors.New("a bucket is not a leaf")
		}
		return nil
	}
	for waiting := []uint64{uint64(bucket.Root())}; len(waiting) > 0; {
		children, err := c.childrenOf(waiting[0])
		if err != nil {
			return err
		}
		waiting = append(waiting[1:], children...)
	}
	return nil
}

func (c *pageChecker) childrenOf(id uint64) (children []uint64, err error) {
	if id >= c.pages || c.seen[id] {
		return nil, fmt.Errorf("a link to page %d is wrong", id)
	}
	c.seen[id] = true
	header := make([]byte, pageHeaderBytes)
	if _, err := c.file.ReadAt(header, int64(id*c.pageSize)); err != nil {
		return nil, err
	}
	kind, count := binary.NativeEndian.Uint16(header[8:]), int(binary.NativeEndian.Uint16(header[10:]))
	if kind == leafPage {
		return nil, nil
	}
	if kind != branchPage || count == 0 {
		return nil, fmt.Errorf("page %d is neither a branch nor a leaf", id)
	}
	elements := make([]byte, count*branchElementBytes)
	if _, err := c.file.ReadAt(elements, int64(id*c.pageSize+pageHeaderBytes)); err != nil {
		return nil, err
	}
	for i := range count {
		children = append(children, binary.NativeEndian.Uint64(elements[i*branchElementBytes+8:]))
	}
	return children, nil
}
