# A Crank workspace. Files in operations/ have the same shape and are merged with this one.
#
#   crank check                                              find every fault
#   crank tools                                              list what an agent sees
#   crank call get_order --args '{"id": "7"}' --dry-run      show the request, without sending it
#   crank import openapi api.yaml --name NAME                add a whole API
#   crank serve                                              serve MCP at http://127.0.0.1:8700/mcp
version: 1

## The APIs that Crank calls. Put your own in place of this one.
upstreams:
  shop:
    protocol: rest
    url: https://api.example.com/v1
    ## Credentials come from the environment, or from a file with "${file.PATH}".
    # auth: {type: bearer, token: "${env.SHOP_TOKEN}"}

## Each operation becomes a tool, or a family of tools.
operations:
  get_order:
    description: Fetch one order. # A model chooses a tool by this.
    upstream: shop
    input: # The arguments, as a JSON Schema.
      type: object
      properties:
        id: {type: string, description: The order's id.}
      required: [id]
    request:
      method: GET
      path: /orders/${args.id}
    output:
      redact: [card_number] # Hidden at any depth.

  ## A window listens to an endless stream for a while, and answers with what came.
  # recent_events:
  #   description: Listen to changes of orders for five seconds.
  #   upstream: shop
  #   request: {path: /events}
  #   execution:
  #     mode: window
  #     streaming: {window: 5s, max_items: 100}

  ## A session keeps the stream open between calls: order_events_start, _poll and _stop.
  # order_events:
  #   description: Follow orders as they change.
  #   upstream: shop
  #   request: {path: /events}
  #   execution:
  #     mode: session
  #     streaming: {reconnect: true}

  ## A job follows long work: export_start, _status, _result and _cancel.
  # export:
  #   description: Export all orders.
  #   upstream: shop
  #   request: {method: POST, path: /exports}
  #   execution: {mode: async_job}

## A toolset is a choice of operations. This one is served at /mcp/support.
# toolsets:
#   support:
#     tools: [get_order]
