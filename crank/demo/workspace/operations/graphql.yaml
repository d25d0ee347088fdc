upstreams:
  catalogue:
    protocol: graphql
    description: The shop's catalogue and its reviews.
    url: ${env.DEMO_GRAPHQL_URL}
    schema: descriptions/catalogue/schema.graphql

operations:
  search_catalogue:
    description: List the products on sale, by category or up to a price.
    upstream: catalogue
    request:
      query: |
        query ($category: Category, $maxPrice: Float) {
          products(category: $category, maxPrice: $maxPrice) { id name category price }
        }

  watch_reviews:
    description: Collect the product reviews that are posted in the next two seconds.
    upstream: catalogue
    request:
      query: |
        subscription ($minStars: Int) {
          reviewPosted(minStars: $minStars) { product { name } stars text }
        }
    execution:
      mode: window
      streaming: {window: 2s}
    output: {select: data.reviewPosted}
