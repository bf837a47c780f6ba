"""The gateway's protobuf messages, in a descriptor pool of their own."""
