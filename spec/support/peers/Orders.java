// What the benchmark's handlers do to an order, as orders.lua does it, with fastjson2 and a class.
//
// As a program, it takes an order as its argument. For each line of stdin, which is a count, it does the
// "read" work that often, and prints its thread's CPU microseconds for one call, and that call's result.

import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONWriter;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.function.ToLongFunction;

public class Orders {
    public static class Order {
        public long id;
        public String status, created, currency, note;
        public double total;
        public Customer customer;
        public Address shipping;
        public List<String> tags;
        public List<Item> items;
        public boolean priority;
    }

    public static class Customer {
        public long id;
        public String email, tier;
    }

    public static class Address {
        public String street, city, zip, country;
    }

    public static class Item {
        public String sku, name;
        public int quantity;
        public double price;
        public boolean gift;
    }

    static final Map<String, ToLongFunction<byte[]>> WORK =
        Map.of("read", Orders::read, "sum", Orders::sum, "edit", Orders::edit);

    static long read(byte[] body) {
        Order order = JSON.parseObject(body, Order.class);
        return order.id % 1000 + order.status.length() + order.customer.tier.length();
    }

    static long sum(byte[] body) {
        long sum = 0;
        for (Item item : JSON.parseObject(body, Order.class).items) sum += item.quantity;
        return sum;
    }

    static long edit(byte[] body) {
        Order order = JSON.parseObject(body, Order.class);
        order.priority = true;
        return JSON.toJSONBytes(order, JSONWriter.Feature.WriteMapNullValue).length;
    }

    public static void main(String[] args) {
        byte[] body = args[0].getBytes(StandardCharsets.UTF_8);
        ThreadMXBean clock = ManagementFactory.getThreadMXBean();
        for (Scanner input = new Scanner(System.in); input.hasNextInt();) {
            int calls = input.nextInt();
            long checksum = 0, start = clock.getCurrentThreadCpuTime();
            for (int i = 0; i < calls; i++) checksum += read(body);
            System.out.println((clock.getCurrentThreadCpuTime() - start) / 1e3 / calls + " " + checksum / calls);
        }
    }
}
