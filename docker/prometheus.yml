global:
  scrape_interval: 5s

scrape_configs:
  # Each replica is scraped by itself: through the balancer, their counters would be mixed up.
  - job_name: q8d
    static_configs:
      - targets: ["q8d-1:8000", "q8d-2:8000"]
