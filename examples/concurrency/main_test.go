package main

func Example() {
	main()
	// Output:
	// a third: too many reports at once
	// another customer's: <nil>
	// after the first two: <nil>
}
