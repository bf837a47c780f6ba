memcached: {enabled: true}
config:
  workers: 3
  models: [{match: "my-*", ttl: 12h, revision: "1.10", max_size: 104857600}]
