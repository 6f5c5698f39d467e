package memory

const pageSize = 64

// paged is a slice kept in small pages, so that growing and shrinking it copies
// no elements and its memory follows its length.
type paged[T any] struct {
	pages  []*[pageSize]T
	length uint32
}

func (p *paged[T]) at(i uint32) *T { return &p.pages[i/pageSize][i%pageSize] }

func (p *paged[T]) push(value T) {
	if int(p.length/pageSize) == len(p.pages) {
		p.pages = append(p.pages, new([pageSize]T))
	}
	*p.at(p.length) = value
	p.length++
}

// pop keeps half a page spare, so that a length at a page's edge does not
// allocate at every push.
func (p *paged[T]) pop() T {
	p.length--
	last := p.at(p.length)
	value := *last
	*last = *new(T)
	if n := len(p.pages); p.length == 0 {
		p.pages = nil
	} else if int(p.length)+pageSize/2 <= (n-1)*pageSize {
		p.pages[n-1], p.pages = nil, p.pages[:n-1]
	}
	return value
}
